// The registry and its jobs.
import { get, post } from "../api.js";
import { Comparison } from "../parts/comparison.js";
import { isUnfinished, Jobs } from "../parts/jobs.js";
import { Confirm, Empty, Failure, Heading, Loaded } from "../parts/states.js";
import { useAction, useResource } from "../resource.js";
import { html, useEffect, useState } from "../ui.js";
import { count, precise, time } from "../words.js";

const JOBS_SHOWN = 20;

export function ModelsView({ model }) {
  const registry = useResource(load, [], { every: (data) => (data?.jobs.some(isUnfinished) ? 1000 : 5000) });
  useEffect(() => void (registry.data && model.reload()), [registry.data?.live]);
  return html`<${Heading} title="Models and jobs">
      Each training makes a version. The gate judges it on users that it did not train on, before it may go live.
    <//>
    <${Loaded} resource=${registry} what="the models">
      ${(data) =>
        html`<${Versions} listing=${data} reload=${registry.reload} />
          <div class="split even">
            <${Comparison} versions=${data.models.map((each) => each.version)} />
            <${Jobs} jobs=${data.jobs} reload=${registry.reload} />
          </div>`}
    <//>`;
}

/** Jobs first, so that the listing holds every version that they name. */
async function load(signal) {
  const { jobs } = await get(`jobs?limit=${JOBS_SHOWN}`, signal);
  return { ...(await get("models", signal)), jobs };
}

function Versions({ listing, reload }) {
  const [question, ask] = useState(null);
  const { act, busy, error } = useAction(reload);
  function answer(yes) {
    if (yes) act(() => post(question.path));
    ask(null);
  }
  const promote = (version) =>
    html`<button
      disabled=${busy} aria-label=${`Promote version ${version.version}`}
      onClick=${() => ask(promotion(version))}
    >Promote</button>`;
  return html`<section class="card" aria-labelledby="versions-title" aria-busy=${busy}>
    <header>
      <h2 id="versions-title">Versions</h2>
      ${listing.models.length > 1 && html`<button disabled=${busy} onClick=${() => ask(ROLLBACK)}>Roll back</button>`}
    </header>
    ${error && html`<${Failure} title="That did not work" error=${error} />`}
    ${
      listing.promotion_held &&
      html`<p class="notice warn">Automatic promotion is held since a rollback, until you next promote a version.</p>`
    }
    ${
      listing.models.length === 0
        ? html`<${Empty} title="No versions yet">Run <code>causpref train DATA</code>, or import data and start a job.<//>`
        : html`<table class="list versions">
          <thead>
            <tr><th>Version</th><th>Trained on</th><th>Held-out users</th><th>Gate</th><td /></tr>
          </thead>
          <tbody>
            ${listing.models.map((each) => html`<${Version} key=${each.version} ...${each} action=${promote(each)} />`)}
          </tbody>
        </table>`
    }
    ${question && html`<${Confirm} title=${question.title} verb=${question.verb} onAnswer=${answer}>${question.text}<//>`}
  </section>`;
}

function Version({
  version,
  live,
  created_at,
  source,
  settings,
  metrics: { data, validation },
  gate,
  action,
}) {
  return html`<tr>
    <th scope="row">
      Version ${version} ${live && html`<span class="tag good">live</span>`}
      <small>${time(created_at)} · ${source}</small>
    </th>
    <td>
      ${count(data.users)} users, ${count(data.events)} events
      <small>${optionsOf(settings)}</small>
    </td>
    <td>
      ${
        validation
          ? html`NDCG@${validation.k} <strong>${precise(validation.ndcg)}</strong>
            <small>a popularity list: ${precise(validation.popularity_ndcg)}</small>`
          : html`<span class="faint">too few to hold any out</span>`
      }
    </td>
    <td class="verdict">
      ${
        gate
          ? html`<span class=${gate.passed ? "tag good" : "tag bad"}>${gate.passed ? "passed" : "refused"}</span>
            <small>${gate.reason}</small>`
          : html`<span class="faint">not judged</span>`
      }
    </td>
    <td class="figure">${!live && action}</td>
  </tr>`;
}

const optionsOf = ({ preset, seed, environment, sequences }) =>
  [`${preset} preset`, `seed ${seed}`, environment && `by ${environment}`, sequences && "sequences"]
    .filter(Boolean)
    .join(" · ");

const promotion = ({ version, gate }) => ({
  title: `Promote version ${version}?`,
  verb: "Promote",
  path: `models/${encodeURIComponent(version)}/promote`,
  text: `${gate?.passed === false ? "The gate refused this version. " : ""}Every replica will answer with it.`,
});

const ROLLBACK = {
  title: "Roll back?",
  verb: "Roll back",
  path: "models/rollback",
  text: "Every replica returns to the version that was live before. No job promotes its model until you next promote one.",
};
