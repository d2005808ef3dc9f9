// Start a retraining, and watch it.
import { post } from "../api.js";
import { useAction } from "../resource.js";
import { html } from "../ui.js";
import { percent, time, trainingOptions } from "../words.js";
import { Message } from "./commands.js";
import { Empty, Failure } from "./states.js";

const TAGS = { succeeded: "tag good", failed: "tag bad", running: "tag active" };
const PRESETS = ["default", "paper", "paper-linear"];

export const isUnfinished = (job) => job.status === "queued" || job.status === "running";

export function Jobs({ registry }) {
  const { jobs } = registry.data;
  const { act, busy, error, dismiss } = useAction(
    registry,
    jobs.map((job) => job.status),
  );
  function start(event) {
    event.preventDefault();
    const { preset, seed, promote } = event.target.elements;
    const request = {
      preset: preset.value || null,
      seed: seed.value ? seed.valueAsNumber : null,
      promote: promote.checked,
    };
    act(() => post("jobs", request));
  }
  const cancel = (job) => act(() => post(`jobs/${encodeURIComponent(job.id)}/cancel`));
  return html`<section class="card" aria-labelledby="jobs-title">
    <header><h2 id="jobs-title">Retrain from the database</h2></header>
    <form class="row start" onSubmit=${start}>
      <label>
        Preset
        <select name="preset">
          <option value="">as before</option>
          ${PRESETS.map((preset) => html`<option>${preset}</option>`)}
        </select>
      </label>
      <label>Seed <input name="seed" type="number" min="0" step="1" placeholder="as before" /></label>
      <label class="check"><input name="promote" type="checkbox" defaultChecked />Promote if it passes</label>
      <button class="primary" aria-disabled=${busy} onClick=${firstClickOnly}>Start a job</button>
    </form>
    ${error && html`<${Failure} title="That did not work" error=${error} dismiss=${dismiss} />`}
    ${
      jobs.length === 0
        ? html`<${Empty} title="No jobs yet">A job trains on everything imported and all feedback so far.<//>`
        : html`<ul class="jobs">
          ${jobs.map((job) => html`<${Job} key=${job.id} job=${job} listing=${registry.data} cancel=${() => cancel(job)} />`)}
        </ul>`
    }
  </section>`;
}

/** The first request can be over before the second click of a double click. */
const firstClickOnly = (event) => void (event.detail > 1 && event.preventDefault());

function Job({ job, listing, cancel }) {
  const version = listing.models.find((each) => each.version === job.model_version);
  const refused = job.gate?.passed === false;
  const doing =
    job.status === "queued" ? "Waiting for a worker" : `${job.stage ?? "starting"}, ${percent(job.progress)}`;
  return html`<li>
    <div class="row">
      <strong>Job ${job.id}</strong>
      <span class=${refused ? "tag bad" : (TAGS[job.status] ?? "tag")}>${refused ? "refused" : job.status}</span>
      <span class="faint grow">${time(job.created_at)}${job.scheduled && " · scheduled"}</span>
      ${
        isUnfinished(job) &&
        html`<button class="quiet" aria-label=${`Cancel job ${job.id}`} onClick=${cancel}>Cancel</button>`
      }
    </div>
    ${isUnfinished(job) && html`<progress aria-label=${`Job ${job.id}`} value=${job.progress} />`}
    <small>${trainingOptions(version?.settings ?? job.request)}</small>
    <small><${Message} text=${isUnfinished(job) ? doing : (job.error ?? outcome(job, version, listing))} /></small>
  </li>`;
}

/** What became of the job's version by now. Its `message` says only how things stood when it ended. */
function outcome({ model_version: name, gate, promoted, message }, version, { serving, failing }) {
  if (name === null) return "";
  const isWaiting = gate.passed && !promoted && version && name !== serving && !failing.includes(name);
  if (isWaiting) return `It passed the gate. When the job ended: ${message}`;
  let now = promoted ? "went live then and is not live now" : "is not live";
  if (!version) now = "has since been pruned";
  else if (name === serving) now = "is live";
  else if (failing.includes(name)) now = "will not load";
  return `Made version ${name}, which ${now}.${gate.passed ? "" : ` The gate refused it. ${gate.reason}`}`;
}
