// How recent requests differ from the training users, feature by feature.
import { get } from "../api.js";
import { Legend } from "../parts/diagram.js";
import { Empty, Heading, Loaded } from "../parts/states.js";
import { useResource } from "../resource.js";
import { classes, html } from "../ui.js";
import { count, duration, fixed, percent, plural } from "../words.js";

const REFRESH_MS = 3000;
const matters = (feature) => feature.parent || feature.environment;
const FEWEST_REQUESTS = 30; // among so many, a share seldom rises by a quarter by chance
const goneMissing = ({ missing }, requests) =>
  requests >= FEWEST_REQUESTS && missing.recent - missing.training >= 0.25;
const names = (features) => new Intl.ListFormat("en").format(features.map(({ feature }) => feature));

export function DriftView() {
  const drift = useResource((signal) => get("drift", signal), [], { every: REFRESH_MS });
  return html`<${Heading} title="Have the users changed?">
      Recent requests on every replica, against the users that the live model trained on. Drift matters only in a
      feature that the graph uses.
    <//>
    <${Loaded} resource=${drift} what="drift">${(report) => html`<${Report} report=${report} />`}<//>`;
}

function Report({ report }) {
  if (report.features.length === 0) {
    return html`<${Empty} title="Nothing can drift">This model reads no user features.<//>`;
  }
  const features = d3.sort(
    report.features,
    (each) => !each.drifted,
    (each) => !matters(each),
  );
  return html`<${Verdict} report=${report} />
    <${Legend} entries=${[
      ["training", "training users"],
      ["recent", "recent requests"],
    ]} />
    <div class="features">${features.map((each) => html`<${Feature} key=${each.feature} ...${each} gone=${goneMissing(each, report.requests)} />`)}</div>`;
}

function Verdict({ report }) {
  const [tone, title, meaning] = verdictOn(report);
  const retraining = report.retrain_on_drift
    ? "Drift in a parent queues a retraining."
    : "Retraining on drift is off.";
  return html`<section class=${classes("card", "finding", tone)}>
    <h2 role="status">${title}</h2>
    <p>${meaning}</p>
    <p class="faint">
      ${plural(report.requests, "request")} counted in the last ${duration(report.window_seconds)}, for version${" "}
      ${report.model_version}.${" "}
      ${report.job_id === null ? retraining : html`Drift queued <a href="#models">job ${report.job_id}</a>.`}
    </p>
  </section>`;
}

/** The tone, the headline and what it means. The headline names every problem that can change an answer. */
function verdictOn({ requests, features }) {
  const drifted = features.filter((feature) => feature.drifted);
  const problems = [
    {
      title: "Drift in",
      features: drifted.filter(matters),
      remedy: "Recent users differ from those in training: import them and retrain.",
    },
    {
      title: "Requests leave out",
      features: features.filter((feature) => matters(feature) && goneMissing(feature, requests)),
      remedy: "Far more of the training users had what is left out: check that callers send it.",
    },
  ].filter((problem) => problem.features.length > 0);
  if (problems.length) {
    const headline = problems.map((problem) => `${problem.title} ${names(problem.features)}`).join(". ");
    const remedies = problems.map((problem) => problem.remedy).join(" ");
    return ["bad", headline, `Answers depend on this. ${remedies}`];
  }
  const unjudged = features.filter((feature) => matters(feature) && feature.limit === null);
  if (unjudged.length && features.some((feature) => feature.limit !== null)) {
    return [
      null,
      `Too few values of ${names(unjudged)} to judge`,
      "No other feature that answers depend on has drifted.",
    ];
  }
  if (drifted.length) {
    return [
      "warn",
      `Harmless drift in ${names(drifted)}`,
      "The graph does not use this, so no answer can change.",
    ];
  }
  if (requests === 0) {
    return [
      null,
      "No requests yet",
      "Calls to /recommend will appear here. Those from this console do not count.",
    ];
  }
  if (features.every((feature) => feature.limit === null)) {
    return [null, "Too few requests to judge", "A small sample differs by chance, so it raises no alarm."];
  }
  return ["good", "No drift", "Recent requests look like the training users."];
}

function Feature({
  feature,
  type,
  parent,
  environment,
  drifted,
  distance,
  limit,
  given,
  missing,
  unseen,
  bins,
  gone,
}) {
  const alarm = parent || environment ? "bad" : "warn";
  const fact = (name, shares) =>
    html`<div>
      <dt>${name}</dt>
      <dd>${percent(shares.recent)} <span class="faint">was ${percent(shares.training)}</span></dd>
    </div>`;
  return html`<section class=${classes("card", "feature", (drifted || gone) && alarm)} aria-label=${feature}>
    <header>
      <h2>${feature}</h2>
      <span class=${classes("tag", (parent || environment) && "active")}>
        ${environment ? "environment" : parent ? "parent" : "unused"}
      </span>
      ${gone && html`<span class=${classes("tag", alarm)}>missing</span>`}
      ${
        limit !== null &&
        html`<span class=${classes("tag", drifted ? alarm : "good")}>${drifted ? "drifted" : "steady"}</span>`
      }
    </header>
    <${Shares} bins=${bins} isNumber=${type === "number"} />
    <dl class="facts">
      <div>
        <dt>Distance</dt>
        <dd>
          ${
            limit === null
              ? html`– <span class="faint">${count(given)} given</span>`
              : html`${fixed(distance)} <span class="faint">limit ${fixed(limit)}</span>`
          }
        </dd>
      </div>
      ${fact("Missing", missing)} ${unseen && fact("Unseen", unseen)}
    </dl>
  </section>`;
}

function Shares({ bins, isNumber }) {
  const held = bins.filter((bin) => bin.training >= 0.005 || bin.recent >= 0.005);
  const x = d3.scaleLinear([0, d3.max(held, (bin) => Math.max(bin.training, bin.recent))], [0, 100]);
  return html`<table class=${classes("chart", "shares", isNumber && "ranges")} aria-label="Recent shares, and those in training">
    <thead>
      <tr><td class="bin" /><td /><th class="figure">now</th><th class="figure faint">was</th></tr>
    </thead>
    <tbody>
      ${held.map(
        (bin) =>
          html`<tr>
            <th scope="row" title=${bin.label}>${bin.label}</th>
            <td class="track">
              <i class="bar training" style=${{ width: `${x(bin.training)}%` }} />
              ${bin.recent > 0 && html`<i class="bar recent" style=${{ width: `${x(bin.recent)}%` }} />`}
            </td>
            <td class="figure">${percent(bin.recent)}</td>
            <td class="figure faint">${percent(bin.training)}</td>
          </tr>`,
      )}
    </tbody>
  </table>`;
}
