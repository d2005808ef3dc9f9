// The chosen item's score and rank under other values of one feature.
import { post } from "../api.js";
import { useResource } from "../resource.js";
import { isFreeForm, rounded } from "../trial.js";
import { classes, html, useId, useState } from "../ui.js";
import { count, shown, signed } from "../words.js";
import { Loaded } from "./states.js";

const MOST_VALUES = 5;

export function WhatIf({ explanation, trial }) {
  const [picked, pick] = useState(null);
  const id = useId();
  const { query, item_id, parents, model_version } = explanation;
  const named = (name) => trial.fields.find((field) => field.name === name);
  const field =
    named(picked) ?? parents.map((parent) => named(parent.feature)).find(Boolean) ?? trial.fields[0];
  const outcomes = useResource(
    (signal) => Promise.all(otherValues(field).map((value) => outcome(explanation, field, value, signal))),
    [model_version, query, item_id, field.name],
    { delay: 150 },
  );
  return html`<section class="what-if" aria-busy=${outcomes.busy}>
    <h3>
      <label for=${id}>What if</label>
      <select id=${id} value=${field.name} onChange=${({ target }) => pick(target.value)}>
        ${trial.fields.map(({ name }) => html`<option key=${name} value=${name}>${name}</option>`)}
      </select>
      were different?
    </h3>
    <${Loaded} resource=${outcomes} what="other values">${(rows) => html`<${Outcomes} rows=${rows} />`}<//>
  </section>`;
}

function Outcomes({ rows }) {
  return html`<table class="outcomes" aria-label="Rank and score under other values">
    <thead>
      <tr><th scope="col">Value</th><th scope="col" class="figure">Rank</th><th scope="col" class="figure">Change in score</th></tr>
    </thead>
    <tbody>
      ${rows.map(
        ({ value, rank, change }) =>
          html`<tr>
            <th scope="row">${shown(value)}</th>
            <td class="figure rank-then">${rank === null ? "–" : count(rank)}</td>
            <td class=${classes("figure", change > 0 && "raises", change < 0 && "lowers")}>
              ${change === 0 ? "same" : signed(change)}
            </td>
          </tr>`,
      )}
    </tbody>
  </table>`;
}

async function outcome({ query, item_id }, field, value, signal) {
  const reply = await post("explain", { ...query, item_id, what_if: { [field.name]: value } }, signal);
  return { value, rank: reply.what_if.rank, change: reply.what_if.score - reply.score };
}

function otherValues(field) {
  if (isFreeForm(field)) return [null];
  if (field.type === "number") {
    const along = d3.scaleLinear(
      [0, (MOST_VALUES - 1) / 2, MOST_VALUES - 1],
      [field.minimum, field.median, field.maximum],
    );
    return [...new Set(d3.range(MOST_VALUES).map((step) => rounded(field, along(step)))), null];
  }
  const commonest = field.values.slice(0, MOST_VALUES);
  return [...commonest.map((value) => (field.type === "list" ? [value] : value)), null];
}
