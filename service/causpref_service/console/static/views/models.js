// The registry and its jobs.
import { get, post } from "../api.js";
import { Command } from "../parts/commands.js";
import { Comparison } from "../parts/comparison.js";
import { useConfirmedAction } from "../parts/confirm.js";
import { isUnfinished, Jobs } from "../parts/jobs.js";
import { Empty, Heading, Loaded } from "../parts/states.js";
import { useResource } from "../resource.js";
import { html, useEffect } from "../ui.js";
import { count, precise, share, time, trainingOptions } from "../words.js";

const JOBS_SHOWN = 20;

export function ModelsView({ model }) {
  const registry = useResource(load, [], { every: (data) => (data?.jobs.some(isUnfinished) ? 1000 : 5000) });
  useEffect(() => void (registry.data && model.reload()), [registry.data?.serving]);
  return html`<${Heading} title="Models and jobs">
      Each training makes a version. The gate compares it with the live one before it may go live.
    <//>
    <${Loaded} resource=${registry} what="the models">
      ${(data) =>
        html`<${Versions} registry=${registry} />
          <div class="split even">
            <${Comparison} versions=${data.models.map((each) => each.version)} />
            <${Jobs} registry=${registry} />
          </div>`}
    <//>`;
}

/** Jobs first, so that the listing holds every version that they name. */
async function load(signal) {
  const { jobs } = await get(`jobs?limit=${JOBS_SHOWN}`, signal);
  return { ...(await get("models", signal)), jobs };
}

function Versions({ registry }) {
  const listing = registry.data;
  const { live, serving, failing, previous, promotion_held, experiment } = listing;
  const { ask, busy, messages } = useConfirmedAction(registry, [live, serving, promotion_held]);
  // Not `disabled`, which would drop the focus.
  const asking = (about) => ({ "aria-disabled": busy, onClick: () => ask(about) });
  const promote = (version) =>
    html`<button aria-label=${`Promote version ${version.version}`} ...${asking(promotion(version, listing))}>Promote</button>`;
  return html`<section class="card" aria-labelledby="versions-title" aria-busy=${busy}>
    <header>
      <h2 id="versions-title">Versions</h2>
      ${previous !== null && html`<button ...${asking(rollback(listing))}>Roll back to version ${previous}</button>`}
    </header>
    ${messages}
    ${
      experiment &&
      html`<div class="notice active">
        <p>
          <a href="#results">Experiment ${experiment.id}</a> gives ${share(experiment.share)} of users version${" "}
          ${experiment.version}. No job promotes its model until it ends.
        </p>
      </div>`
    }
    ${
      failing.includes(live) &&
      html`<p class="notice bad">
        Version ${live} was promoted but will not load, so ${serving ? `version ${serving}` : "no model"} answers.
        ${" "}The server's log says why.
      </p>`
    }
    ${
      promotion_held &&
      html`<div class="notice warn">
        <p>Automatic promotion is held since a rollback, until you lift the hold or promote a version.</p>
        <button ...${asking(LIFT_HOLD)}>Lift the hold</button>
      </div>`
    }
    ${
      listing.models.length === 0
        ? html`<${Empty} title="No versions yet">Run <${Command}>causpref train DATA<//>, or import data and start a job.<//>`
        : html`<table class="list versions">
          <thead>
            <tr><th>Version</th><th>Trained on</th><th>Validation</th><th>Gate</th><td /></tr>
          </thead>
          <tbody>
            ${listing.models.map((each) => html`<${Version} key=${each.version} ...${each} listing=${listing} action=${promote(each)} />`)}
          </tbody>
        </table>`
    }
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
  listing,
  action,
}) {
  return html`<tr>
    <th scope="row">
      Version ${version} <${Standing} version=${version} listing=${listing} />
      <small>${time(created_at)} · ${source}</small>
    </th>
    <td>
      ${count(data.users)} users, ${count(data.events)} events
      <small>${trainingOptions(settings)}</small>
    </td>
    <td>
      ${
        validation
          ? html`NDCG@${validation.k} <strong>${precise(validation.ndcg)}</strong>
            <small>${baselineName(validation)}: ${precise(validation.popularity_ndcg)}</small>`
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

/** What `popularity_ndcg` measures. The key is the same whatever the baseline. */
function baselineName({ among_shown, by_time }) {
  if (among_shown) return "click rates, among the items shown";
  return by_time ? "recent popularity" : "a popularity list";
}

/** The registry says which version should answer, and the server which one does. */
function Standing({ version, listing: { live, serving, failing, experiment } }) {
  const tag = (tone, text) => html`<span class=${`tag ${tone}`}>${text}</span>`;
  if (version === serving) return version === live ? tag("good", "live") : tag("warn", "still answering");
  if (failing.includes(version)) return tag("bad", "will not load");
  if (version === experiment?.version) return tag("active", "on trial");
  return version === live && tag("active", "loading");
}

const endsExperiment = ({ experiment }) =>
  experiment ? `This ends experiment ${experiment.id}, which cannot be resumed. ` : "";

const promotion = ({ version, gate }, listing) => ({
  title: `Promote version ${version}?`,
  verb: "Promote",
  change: () => post(`models/${encodeURIComponent(version)}/promote`),
  text: `${gate?.passed === false ? "The gate refused this version. " : ""}${endsExperiment(listing)}Every replica will answer with it.`,
});

const rollback = ({ live, previous, experiment }) => ({
  title: `Roll back from version ${live} to version ${previous}?`,
  verb: "Roll back",
  change: () => post("models/rollback", { from: live }),
  text: `${endsExperiment({ experiment })}Every replica returns to version ${previous}. No job promotes its model until you lift the hold or promote one.`,
});

const LIFT_HOLD = {
  title: "Lift the hold?",
  verb: "Lift",
  change: () => post("models/lift-hold"),
  text: "The live version stays. The next job whose model passes the gate will promote it.",
};
