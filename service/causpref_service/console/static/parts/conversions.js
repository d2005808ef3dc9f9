// Each version's conversion rate by day, and its totals by placement.
import { html, useState } from "../ui.js";
import { count, rate } from "../words.js";
import { Empty } from "./states.js";

const DAY_MS = 86_400_000;
const TONES = 5; // as many as the style sheet has; the newest versions are drawn
const shortDay = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

const placeOf = (row) => row.placement ?? "(not named)";

/** One row for each value of `key`, with its counts added up. */
const totals = (rows, key) =>
  d3.groups(rows, key).map(([, some]) => {
    const [served, converted] = ["served", "converted"].map((name) => d3.sum(some, (row) => row[name]));
    return { ...some[0], served, converted, rate: converted / served };
  });

export function Conversions({ rows, days, setDays }) {
  const [picked, pick] = useState("");
  const places = d3.sort(new Set(rows.map(placeOf)));
  const place = places.includes(picked) ? picked : "";
  const shown = d3.sort(
    rows.filter((row) => !place || placeOf(row) === place),
    (row) => -row.version,
  );
  return html`<section class="card conversions" aria-labelledby="conversions-title">
    <header>
      <h2 id="conversions-title">Conversion</h2>
      <select aria-label="Placement" value=${place} onChange=${({ target }) => pick(target.value)}>
        <option value="">All placements</option>
        ${places.map((each) => html`<option key=${each} value=${each}>${each}</option>`)}
      </select>
      <select aria-label="Period" value=${days} onChange=${({ target }) => setDays(+target.value)}>
        ${[7, 30, 90, 365].map((each) => html`<option value=${each}>${each} days</option>`)}
      </select>
    </header>
    ${
      rows.length === 0
        ? html`<${Empty} title="No lists in this period">
          Send each reply's <code>recommendation_id</code> with the feedback that it leads to. This page's own
          requests do not count.
        <//>`
        : html`<${Chart} rows=${shown} /><${Totals} rows=${shown} />`
    }
  </section>`;
}

/** Placed by percentages, so that it fits any width and its text keeps its size. */
function Chart({ rows }) {
  const daily = totals(rows, (row) => `${row.version} ${row.day}`).map((row) => ({
    ...row,
    at: Date.parse(row.day),
  }));
  const lines = d3.groups(daily, (row) => row.version).slice(0, TONES);
  const [first, last] = d3.extent(daily, (row) => row.at);
  const x = d3.scaleLinear([first, last], [0, 100]);
  const y = d3.scaleLinear([0, d3.max(daily, (row) => row.rate) || 0.01], [100, 0]).nice(4);
  const [across, down] = [(at) => `${x(at)}%`, (share) => `${y(share)}%`];
  const dates = d3.range(last, first - 1, -DAY_MS * Math.ceil((last - first + 1) / DAY_MS / 5));
  const line = (points) =>
    html`${d3
      .pairs(d3.sort(points, (point) => point.at))
      .map(([a, b]) => html`<line x1=${across(a.at)} y1=${down(a.rate)} x2=${across(b.at)} y2=${down(b.rate)} />`)}
    ${points.map(
      (point) =>
        html`<circle cx=${across(point.at)} cy=${down(point.rate)} r="3">
          <title>${point.day}, version ${point.version}: ${count(point.converted)} of ${count(point.served)}</title>
        </circle>`,
    )}`;
  return html`<div class="plot">
      <svg role="img" aria-label="The share of lists that converted, by day and version">
        ${y.ticks(4).map(
          (share) =>
            html`<line class="grid" x2="100%" y1=${down(share)} y2=${down(share)} />
              <text y=${down(share)} dx="-8" dy="4" text-anchor="end">${d3.format("~%")(share)}</text>`,
        )}
        ${dates.map((at) => html`<text x=${across(at)} y="100%" dy="20" text-anchor="middle">${shortDay.format(at)}</text>`)}
        ${lines.map(([, points], n) => html`<g class=${`series tone${n}`}>${line(points)}</g>`)}
      </svg>
    </div>
    <p class="row">
      ${lines.map(([version], n) => html`<span class=${`tag series tone${n}`}>Version ${version}</span>`)}
      <small>By the day served, in UTC. Recent lists may yet convert.</small>
    </p>`;
}

const Totals = ({ rows }) =>
  html`<div class="scroll">
    <table class="list" aria-label="Lists by version and placement">
      <thead>
        <tr>
          <th>Version</th><th>Placement</th>
          ${["Served", "Converted", "Rate"].map((name) => html`<th class="figure">${name}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${totals(rows, (row) => `${row.version} ${placeOf(row)}`).map(
          (row) =>
            html`<tr>
              <td>${row.version}</td><td>${placeOf(row)}</td>
              ${[count(row.served), count(row.converted), rate(row.rate)].map((text) => html`<td class="figure">${text}</td>`)}
            </tr>`,
        )}
      </tbody>
    </table>
  </div>`;
