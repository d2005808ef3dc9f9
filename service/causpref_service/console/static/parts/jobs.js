// Start a retraining, and watch it.
import { post } from "../api.js";
import { useAction } from "../resource.js";
import { html } from "../ui.js";
import { percent, time } from "../words.js";
import { Empty, Failure } from "./states.js";

const TAGS = { succeeded: "tag good", failed: "tag bad", running: "tag active" };
const PRESETS = ["default", "paper", "paper-linear"];

export const isUnfinished = (job) => job.status === "queued" || job.status === "running";

export function Jobs({ jobs, reload }) {
  const { act, busy, error } = useAction(reload);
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
      <button class="primary" aria-disabled=${busy}>Start a job</button>
    </form>
    ${error && html`<${Failure} title="That did not work" error=${error} />`}
    ${
      jobs.length === 0
        ? html`<${Empty} title="No jobs yet">A job trains on everything imported and all feedback so far.<//>`
        : html`<ul class="jobs">
          ${jobs.map((job) => html`<${Job} key=${job.id} job=${job} cancel=${() => cancel(job)} />`)}
        </ul>`
    }
  </section>`;
}

function Job({ job, cancel }) {
  const doing =
    job.status === "queued" ? "Waiting for a worker" : `${job.stage ?? "starting"}, ${percent(job.progress)}`;
  return html`<li>
    <div class="row">
      <strong>Job ${job.id}</strong>
      <span class=${TAGS[job.status] ?? "tag"}>${job.status}</span>
      <span class="faint grow">${time(job.created_at)}${job.scheduled && " · scheduled"}</span>
      ${
        isUnfinished(job) &&
        html`<button class="quiet" aria-label=${`Cancel job ${job.id}`} onClick=${cancel}>Cancel</button>`
      }
    </div>
    ${isUnfinished(job) && html`<progress aria-label=${`Job ${job.id}`} value=${job.progress} />`}
    <small>${isUnfinished(job) ? doing : (job.error ?? job.message)}</small>
  </li>`;
}
