// Starting and stopping an experiment, and what each has found.
import { post } from "../api.js";
import { html, useState } from "../ui.js";
import { count, money, rate, share as shareOf, time } from "../words.js";
import { MoneyInterval, RateInterval } from "./intervals.js";
import { useConfirmedAction } from "./confirm.js";

const TONES = { better: "good", worse: "bad", "lists help": "good", "lists hurt": "bad", undecided: "" };
const HOLDOUT_VERDICTS = { worse: "lists help", better: "lists hurt", undecided: "undecided" };

export function Experiments({ resource, listing, edit }) {
  const { experiments } = resource.data;
  const running = experiments.find((each) => each.status === "running");
  const { ask, busy, messages } = useConfirmedAction(resource, [listing.live, running?.id]);
  return html`<section class="card" aria-labelledby="experiments-title" aria-busy=${busy}>
    <header>
      <h2 id="experiments-title">Experiments</h2>
      ${running && html`<button aria-disabled=${busy} onClick=${() => ask(stopping(running))}>Stop experiment ${running.id}</button>`}
    </header>
    ${messages}
    ${!running && listing.live !== null && html`<${Start} listing=${listing} ask=${ask} />`}
    ${experiments.map((each) => html`<${Experiment} key=${each.id} experiment=${each} edit=${edit} />`)}
    ${experiments.length > 0 && html`<p class="footnote">These 95% intervals hold however often you look.</p>`}
  </section>`;
}

function Start({ listing, ask }) {
  const treatments = treatmentsOf(listing);
  const [picked, pick] = useState(null);
  const treatment = treatments.find(({ title }) => title === picked) ?? treatments[0];
  function submit(event) {
    event.preventDefault();
    ask(starting(treatment, +(event.target.elements.share.value / 100).toFixed(3)));
  }
  return html`<form class="row start" onSubmit=${submit}>
      <select aria-label="Treatment" value=${treatment.title} onChange=${({ target }) => pick(target.value)}>
        ${treatments.map(({ title }) => html`<option key=${title} value=${title}>${title}</option>`)}
      </select>
      <label>Percent of users <input name="share" type="number" min="0.1" max="99.9" step="0.1" defaultValue="10" required /></label>
      <button class="primary">Start an experiment</button>
    </form>
    ${treatment.warning && html`<p class="notice warn">${treatment.warning}</p>`}
    <p class="footnote hint">
      <span>To try a placement's settings, edit it under <a href="#placements">Placements</a>. For a version to try,
      start a job without promotion under <a href="#models">Models</a>.</span>
    </p>`;
}

/** Versions that passed the gate come first, and those that it refused last. */
function treatmentsOf({ models, live, placements, conversions }) {
  const versions = models
    .filter((model) => !model.live)
    .map(({ version, gate }) => ({
      title: `Version ${version}${gate?.passed === false ? " (refused)" : ""}`,
      gives: `version ${version}`,
      body: { version },
      warning: gate?.passed === false ? `The gate refused version ${version}. ${gate.reason}` : null,
      text: `The rest keep version ${live}. Every replica loads both, and no job promotes its model meanwhile.`,
    }));
  const names = new Set([...placements.map((each) => each.name), ...conversions.map((row) => row.placement)]);
  const holdouts = [null, ...d3.sort([...names].filter((name) => name !== null && name !== "(other)"))].map((placement) => ({
    title: placement === null ? "Holdout: all lists" : `Holdout in ${placement}`,
    gives: placement === null ? "no lists" : `no list in ${placement}`,
    body: { holdout: true, placement },
    text: "Their requests get no items and holdout: true. Your site must then show what it showed before, or nothing.",
  }));
  return d3.sort([...versions, ...holdouts], (treatment) => Boolean(treatment.warning));
}

function Experiment({ experiment, edit }) {
  const { id, holdout, share, status, started_at, stopped_at, stopped_by, settings, warnings } = experiment;
  const verdict = holdout ? HOLDOUT_VERDICTS[experiment.verdict] : experiment.verdict;
  const ended = stopped_at && `, ended by ${stopped_by} ${time(stopped_at)}`;
  return html`<article class=${`experiment ${TONES[verdict]}`} aria-label=${`Experiment ${id}`}>
    <div class="row">
      <h3 class="grow">${id}. ${titleOf(experiment)} for ${shareOf(share)} of users</h3>
      <span class=${status === "running" ? "tag active" : "tag"}>${status}</span>
      <span class=${`tag ${TONES[verdict]}`}>${verdict}</span>
    </div>
    <small>Started ${time(started_at)}${ended}</small>
    ${warnings.map(({ message }) => html`<p class="notice warn">${message}</p>`)}
    ${
      holdout
        ? html`<${MoneyInterval} title="Value that the lists add for each user" ...${oppositeMoney(experiment.value_lift)} />
          <${RateInterval} title="Active users that the lists add" ...${oppositeRate(experiment.lift)} />`
        : html`<${RateInterval} title="Lift" ...${experiment.lift} />
          <${MoneyInterval} title="Change in value for each user" ...${experiment.value_lift} />`
    }
    <${Arms} experiment=${experiment} />
    ${settings && html`<div><button class="quiet" onClick=${() => edit(experiment.placement, settings)}>Open these settings in the editor</button></div>`}
  </article>`;
}

function titleOf({ version, placement, holdout }) {
  if (holdout) return placement === null ? "No lists" : `No list in ${placement}`;
  return version === null ? `Other settings in ${placement}` : `Version ${version}`;
}

// A holdout's treatment is to take the lists away. People ask what the lists add, so its figures are turned round.
const oppositeMoney = ({ estimate, low, high }) =>
  low === null ? { low } : { estimate: -estimate, low: -high, high: -low };

function oppositeRate({ estimate, low, high }) {
  const inverse = (lift) => (lift === -1 ? null : 1 / (1 + lift) - 1);
  return { estimate: estimate === null ? null : inverse(estimate), low: high === null ? -1 : inverse(high), high: inverse(low) };
}

function Arms({ experiment: { arms, holdout } }) {
  const names = holdout ? ["With lists", "Held out"] : ["Stored settings", "Other settings"];
  const successes = (arm) => (holdout ? arm.active : arm.converted);
  const perUser = (amount, { users }, format) => (users ? format(amount / users) : "–");
  const figures = (arm) => [count(arm.users), count(successes(arm)), perUser(successes(arm), arm, rate), perUser(arm.value, arm, money)];
  const headers = ["Users", holdout ? "Active" : "Converted", "Rate", "Value each"];
  return html`<table class="list arms">
    <thead>
      <tr><th>Arm</th>${headers.map((name) => html`<th class="figure">${name}</th>`)}</tr>
    </thead>
    <tbody>
      ${arms.map(
        (arm, n) =>
          html`<tr>
            <td>${arm.version === null ? names[n] : `Version ${arm.version}`} <small>${arm.role}</small></td>
            ${figures(arm).map((text) => html`<td class="figure">${text}</td>`)}
          </tr>`,
      )}
    </tbody>
  </table>`;
}

export const starting = ({ gives, body, warning, text }, share) => ({
  title: `Give ${shareOf(share)} of users ${gives}?`,
  verb: "Start",
  change: () => post("experiments", { ...body, share }),
  text: [warning, text].filter(Boolean).join(" "),
});

const stopping = ({ id }) => ({
  title: `Stop experiment ${id}?`,
  verb: "Stop",
  change: () => post(`experiments/${id}/stop`),
  text: "Everyone returns to the live version and the stored placements. Its result stays here, and it cannot be resumed.",
});
