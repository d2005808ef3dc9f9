// Try a user: their values, their list, and why one item is in it.
import { asCurl } from "../api.js";
import { Diagram } from "../parts/diagram.js";
import { UserForm } from "../parts/form.js";
import { ItemSearch, StoredUser } from "../parts/lookup.js";
import { edgeId, explainedPaths, only } from "../parts/paths.js";
import { Empty, Heading, Loaded } from "../parts/states.js";
import { Waterfall } from "../parts/waterfall.js";
import { WhatIf } from "../parts/what-if.js";
import { useResource } from "../resource.js";
import { listedItem } from "../trial.js";
import { html, useRef, useState } from "../ui.js";
import { count, fixed, nameOf, parentName, signed, through, valueOf, wording } from "../words.js";

const NOTHING_ELIGIBLE = {
  rerank: "This recipe orders search results. Find some items above, and add them.",
  "buy-again": "This recipe lists what the user has bought. Add an item to their history, or load a stored user.",
};

export function TryView({ model, trial }) {
  const reasons = useRef(null);
  function choose(item) {
    trial.pick(item.item_id);
    if (matchMedia("(max-width: 1099px)").matches) reasons.current.focus(); // there it is below the list
  }
  const nothing = trial.chosen === undefined && !trial.list.busy;
  return html`<${Heading} title="Recommendations for someone it has never seen">
      CausPref learns which user features cause which preferences, and ignores the rest. Change a value and watch
      the list follow.
    <//>
    <div class="try">
      <section class="card user" aria-labelledby="user-title">
        <header>
          <h2 id="user-title"><b>1</b>${trial.user === null ? "A new user" : "Stored user"}</h2>
          <button class="quiet" onClick=${trial.shuffle}>Random</button>
          <button class="quiet" onClick=${trial.clear}>Clear</button>
        </header>
        <${StoredUser} trial=${trial} />
        <${UserForm} trial=${trial} />
      </section>
      <section class="card" aria-labelledby="list-title" aria-busy=${trial.list.busy}>
        <${ListHeader} query=${trial.query} />
        <${ItemSearch} trial=${trial} explain=${choose} />
        <${Loaded} resource=${trial.list} what="recommendations">
          ${(list) => html`<${Ranking} list=${list} chosen=${trial.chosen} choose=${choose} />`}
        <//>
      </section>
      <section class="card why" ref=${reasons} tabindex="-1" aria-label="Why" aria-busy=${trial.why.busy}>
        ${
          nothing
            ? html`<${Empty} title="Nothing to explain">An item's reasons appear here.<//>`
            : html`<${Loaded} resource=${trial.why} what="the explanation">
              ${(explanation) => html`<${Why} model=${model.data} trial=${trial} explanation=${explanation} />`}
            <//>`
        }
      </section>
    </div>`;
}

/** A page served over plain HTTP from another machine has no clipboard, so the command is shown too. */
function ListHeader({ query }) {
  const [copy, setCopy] = useState(null);
  const command = asCurl("recommend", query);
  async function copyCommand() {
    const done = await navigator.clipboard?.writeText(command).then(
      () => true,
      () => false,
    );
    setCopy({ command, done });
  }
  return html`<header>
      <h2 id="list-title"><b>2</b>Their list</h2>
      <button class="quiet" onClick=${copyCommand}>Copy as curl</button>
    </header>
    <div role="status">
      ${
        copy?.command === command &&
        html`<div class="command">${copy.done ? "Copied:" : "Select and copy:"}<code>${command}</code></div>`
      }
    </div>`;
}

function Ranking({ list, chosen, choose }) {
  if (list.holdout) {
    return html`<${Empty} title="This user is held out">A running holdout gives them no lists. See <a href="#results">Results</a>.<//>`;
  }
  if (list.items.length === 0) {
    return html`<${Empty} title="No item is eligible">
      ${NOTHING_ELIGIBLE[list.query.recipe] ?? "Every item is hidden, or in this user's history or basket."}
    <//>`;
  }
  return html`${list.warnings.map((warning) => html`<p class="notice warn">${warning.field}: ${warning.message}</p>`)}
    <ol class="ranking">
      ${list.items.map(
        (item, index) =>
          html`<li key=${item.item_id}>
            <button aria-pressed=${item.item_id === chosen} onClick=${() => choose(item)}>
              <span class="rank">${index + 1}</span>
              <span class="title">${nameOf(item)}</span>
              <span class="score">${fixed(item.score)}</span>
              ${item.reason && html`<small class="reason">${item.reason.text}</small>`}
              <span class="chips">
                ${item.parents.map((parent) => html`<${Parent} parent=${parent} />`)}
                ${item.parents.length === 0 && html`<span class="faint">on its general appeal</span>`}
              </span>
            </button>
          </li>`,
      )}
    </ol>`;
}

function Parent({ parent }) {
  const path = [`${parentName(parent)} ${valueOf(parent)}`, ...parent.via.slice(0, 1).map(through)].join(" → ");
  return html`<span class="chip" title=${[path, ...(parent.events ?? []).map(nameOf)].join("\n")}>
    ${parentName(parent)} <span class="raises">${signed(parent.contribution)}</span>
  </span>`;
}

function Why({ model, trial, explanation }) {
  const { item_id, rank, summary, unused, parents } = explanation;
  function adding(name) {
    const add = () => trial.add(name, explanation);
    const held = trial[name].some((item) => item.item_id === item_id);
    return !held && html`<button class="quiet" onClick=${add}>Add to ${name}</button>`;
  }
  return html`<header>
      <h2><b>3</b>Why ${nameOf(explanation)}</h2>
      <span class="tag">${rank === null ? "Not eligible" : `Rank ${count(rank)}`}</span>
      <div class="row">
        ${adding("history")} ${adding("basket")}
        <button class="quiet" title="As if it had been shown, and passed over" onClick=${() => trial.showAgain(explanation)}>Pass over</button>
      </div>
    </header>
    <${NotListed} explanation=${explanation} list=${trial.list.data} />
    <p class="summary">${summary}</p>
    <${Waterfall} explanation=${explanation} />
    ${parents.map((parent) => html`<${Events} ...${parent} />`)}
    ${unused.length > 0 && html`<p class="footnote">No effect at all: ${unused.map((feature) => parentName({ feature })).join(", ")}.</p>`}
    <${Paths} model=${model} explanation=${explanation} />
    ${trial.fields.length > 0 && html`<${WhatIf} explanation=${explanation} trial=${trial} />`}`;
}

function NotListed({ explanation: { item_id, rank, score, query }, list }) {
  const last = list?.items.at(-1);
  const isEligible = rank !== null;
  const check = async (signal) => !isEligible && (await listedItem(item_id, signal)) === null;
  const isHidden = useResource(check, [item_id, isEligible]);
  if (isEligible ? !last || rank <= list.items.length : isHidden.busy || isHidden.error) return null;
  const reason = isEligible
    ? `its score is ${fixed(last.score - score)} below that of the list's last item`
    : whyNotEligible(item_id, query, isHidden.data);
  return html`<p class="notice">Not listed: ${reason}.</p>`;
}

function whyNotEligible(item_id, query, isHidden) {
  if (isHidden) return "it is hidden";
  if (query.basket?.includes(item_id)) return "it is in the basket";
  if (query.candidates) return "it is not among the search results";
  if (query.recipe === "buy-again") return "this user has not bought it";
  return query.history?.includes(item_id) ? "it is in the history" : "it is among this user's stored events";
}

/** A parent with events, such as a history, has no node in the graph, so what it acted through is put in words. */
function Events({ kind, via, events }) {
  if (!events) return null;
  const facts = via.filter(({ feature, value }) => wording.vias.has(feature) || value !== null).map(through);
  const said = [...facts, ...events.map((event) => `${nameOf(event)} ${signed(event.contribution)}`)];
  return said.length > 0 && html`<p class="footnote">From the ${kind}: ${said.join("; ")}.</p>`;
}

function Paths({ model, explanation }) {
  const { tones, notes, title } = explainedPaths(model, explanation);
  if (tones.size === 0) return null;
  return html`<section>
    <h3>The ${title} <a href="#graph">Whole graph</a></h3>
    <${Diagram} compact graph=${only(model.graph, (edge) => tones.has(edgeId(edge)))} tones=${tones} notes=${notes} />
  </section>`;
}
