// Lists served, converted and credited with money: by day, by placement and by version.
import { html, useState } from "../ui.js";
import { count, money, rate } from "../words.js";
import { DailyChart, daysUpToToday, MEASURES, shortDay } from "./daily-chart.js";
import { Empty } from "./states.js";

const UNNAMED = "(not named)";
const placementOf = (row) => row.placement ?? UNNAMED;

function total(rows) {
  const sum = (name) => d3.sum(rows, (row) => row[name]);
  const versions = d3.sort(new Set(rows.map((row) => row.version)), Number);
  const served = sum("served");
  const converted = sum("converted");
  return { served, converted, rate: converted / served, value: sum("value"), versions };
}

const byDay = (rows) => d3.rollup(rows, total, (row) => Date.parse(row.day));

export function Conversions({ rows, live, days, setDays }) {
  const [picked, pick] = useState("");
  const [measure, setMeasure] = useState("rate");
  const placements = d3.sort(new Set(rows.map(placementOf)));
  const placement = placements.includes(picked) ? picked : "";
  const chosen = rows.filter((row) => !placement || placementOf(row) === placement);
  return html`<section class="card conversions" aria-labelledby="conversions-title">
    <header>
      <h2 id="conversions-title">Conversion</h2>
      <select aria-label="Measure" value=${measure} onChange=${({ target }) => setMeasure(target.value)}>
        ${Object.entries(MEASURES).map(([name, { title }]) => html`<option value=${name}>${title}</option>`)}
      </select>
      <select aria-label="Placement" value=${placement} onChange=${({ target }) => pick(target.value)}>
        <option value="">All placements</option>
        ${placements.map((each) => html`<option key=${each} value=${each}>${each}</option>`)}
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
        : html`<${Figures} rows=${chosen} live=${live} measure=${measure} />`
    }
  </section>`;
}

function Figures({ rows, live, measure }) {
  const daily = byDay(rows);
  const versions = d3.sort(d3.groups(rows, (row) => row.version), ([version]) => -version);
  const placements = d3.sort(d3.rollups(rows, total, placementOf), ([, totals]) => -totals.served);
  const dayRows = daysUpToToday(daily.keys())
    .reverse()
    .map((day) => {
      const served = daily.get(day)?.versions.join(", ");
      return [html`${shortDay.format(day)} <span class="faint">${served ? `version ${served}` : "no lists"}</span>`, daily.get(day)];
    });
  const versionName = (version) => html`${version} ${version === live && html`<span class="tag good">live</span>`}`;
  return html`<${DailyChart}
      all=${daily} versions=${versions.map(([version, some]) => [version, byDay(some)])} live=${live} measure=${measure}
    />
    <${Totals} by="Placement" rows=${placements} all=${placements.length > 1 && total(rows)} />
    <${Totals} by="Day" rows=${dayRows} />
    <${Totals} by="Version" rows=${versions.map(([version, some]) => [versionName(version), total(some)])} />`;
}

/** Each of `rows` is a name and its totals, which a day without lists lacks. */
function Totals({ by, rows, all }) {
  const figures = (totals) =>
    (totals ? [count(totals.served), count(totals.converted), rate(totals.rate), money(totals.value)] : [..."––––"]).map(
      (text) => html`<td class="figure">${text}</td>`,
    );
  return html`<div class="scroll" tabindex="0" role="region" aria-label=${`Lists by ${by.toLowerCase()}`}>
    <table class="list">
      <thead>
        <tr><th>${by}</th>${["Served", "Converted", "Rate", "Value"].map((name) => html`<th class="figure">${name}</th>`)}</tr>
      </thead>
      <tbody>
        ${rows.map(([name, totals]) => html`<tr><td>${name}</td>${figures(totals)}</tr>`)}
        ${all && html`<tr class="total"><td>All</td>${figures(all)}</tr>`}
      </tbody>
    </table>
  </div>`;
}
