// Starting and stopping an experiment, and what each has found.
import { post } from "../api.js";
import { useAction } from "../resource.js";
import { html, useState } from "../ui.js";
import { count, rate, time } from "../words.js";
import { Confirm, Empty, Failure } from "./states.js";

const TONES = { better: "good", worse: "bad", undecided: "" };
const change = d3.format("+.1%");
const part = d3.format("~%");

export function Experiments({ results }) {
  const [{ experiments, models, live }, [question, ask]] = [results.data, useState(null)];
  const running = experiments.find((each) => each.status === "running");
  const { act, busy, error, dismiss } = useAction(results, [live, running?.id]);
  function answer(yes) {
    if (yes) act(() => post(question.path, question.body));
    ask(null);
  }
  const asking = (about) => busy || ask(about);
  return html`<section class="card" aria-labelledby="experiments-title" aria-busy=${busy}>
    <header>
      <h2 id="experiments-title">Experiments</h2>
      ${running && html`<button aria-disabled=${busy} onClick=${() => asking(stopping(running))}>Stop experiment ${running.id}</button>`}
    </header>
    ${error && html`<${Failure} title="That did not work" error=${error} dismiss=${dismiss} />`}
    ${!running && html`<${Start} others=${models.filter((each) => !each.live)} live=${live} ask=${asking} />`}
    ${experiments.map((each) => html`<${Experiment} key=${each.id} ...${each} />`)}
    ${question && html`<${Confirm} title=${question.title} verb=${question.verb} onAnswer=${answer}>${question.text}<//>`}
  </section>`;
}

function Start({ others, live, ask }) {
  if (others.length === 0 || live === null) {
    return html`<${Empty} title="An experiment needs two versions">
      Under <a href="#models">Models</a>, start a job without promotion.
    <//>`;
  }
  function submit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    ask(starting(form.get("version"), +(form.get("share") / 100).toFixed(3), live));
  }
  return html`<form class="row start" onSubmit=${submit}>
    <label>Version <select name="version">${others.map(({ version }) => html`<option key=${version}>${version}</option>`)}</select></label>
    <label>Percent of users <input name="share" type="number" min="0.1" max="99.9" step="0.1" defaultValue="10" required /></label>
    <button class="primary">Start an experiment</button>
  </form>`;
}

function Experiment({ id, version, share, status, started_at, stopped_at, stopped_by, arms, lift, verdict, warnings }) {
  const ended = stopped_at && `, ended by ${stopped_by} ${time(stopped_at)}`;
  return html`<article class=${`experiment ${TONES[verdict]}`} aria-label=${`Experiment ${id}`}>
    <div class="row">
      <h3 class="grow">${id}. Version ${version} on ${part(share)} of users</h3>
      <span class=${status === "running" ? "tag active" : "tag"}>${status}</span>
      <span class=${`tag ${TONES[verdict]}`}>${verdict}</span>
    </div>
    <small>Started ${time(started_at)}${ended}</small>
    ${warnings.map(({ message }) => html`<p class="notice warn">${message}</p>`)}
    <${Interval} ...${lift} />
    <table class="list">
      <thead>
        <tr><th>Arm</th>${["Users", "Converted", "Rate"].map((name) => html`<th class="figure">${name}</th>`)}</tr>
      </thead>
      <tbody>
        ${arms.map(
          (arm) =>
            html`<tr>
              <td>Version ${arm.version} <span class="faint">${arm.role}</span></td>
              ${[count(arm.users), count(arm.converted), rate(arm.rate)].map((text) => html`<td class="figure">${text}</td>`)}
            </tr>`,
        )}
      </tbody>
    </table>
  </article>`;
}

function Interval({ estimate, low, high }) {
  if (estimate === null) return html`<p class="faint">There is no lift to show until a control user converts.</p>`;
  const reach = 1.1 * Math.max(-low, high);
  const x = d3.scaleLinear([-reach, reach], ["0%", "100%"]);
  return html`<p>
      Lift <strong>${change(estimate)}</strong>, from ${change(low)} to ${change(high)}.${" "}
      <span class="faint">This 95% interval holds however often you look.</span>
    </p>
    <svg class="interval" aria-hidden="true">
      <line class="grid" x2="100%" y1="14" y2="14" />
      <line class="range" x1=${x(low)} x2=${x(high)} y1="14" y2="14" />
      <line class="zero" x1="50%" x2="50%" y2="28" />
      <circle cx=${x(estimate)} cy="14" r="6" />
      <text y="42">worse</text>
      <text x="50%" y="42" text-anchor="middle">no change</text>
      <text x="100%" y="42" text-anchor="end">better</text>
    </svg>`;
}

const starting = (version, share, live) => ({
  title: `Give ${part(share)} of users to version ${version}?`,
  verb: "Start",
  path: "experiments",
  body: { version, share },
  text: `The rest keep version ${live}. Every replica loads both, and no job promotes its model meanwhile.`,
});

const stopping = ({ id, arms: [control] }) => ({
  title: `Stop experiment ${id}?`,
  verb: "Stop",
  path: `experiments/${id}/stop`,
  text: `Everyone returns to version ${control.version}. Its result stays here, and it cannot be resumed.`,
});
