// One measure of the lists by day: a line for all versions together, over a thinner one for each.
import { classes, html } from "../ui.js";
import { count, money, rate } from "../words.js";

const DAY_MS = 86_400_000;
const TONES = 5; // as many as the style sheet has
const MOST_DATES = 5; // under the axis

export const shortDay = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
export const MEASURES = {
  rate: { title: "Rate", tick: d3.format("~%"), least: 0.01 },
  value: { title: "Value", tick: d3.format("~s"), least: 4 },
  served: { title: "Lists served", tick: d3.format("~s"), least: 4 },
};

/** Every day from the first of these, those without lists too. */
export function daysUpToToday(days) {
  const [first, last] = d3.extent([...days, Math.floor(Date.now() / DAY_MS) * DAY_MS]);
  return d3.range(first, last + 1, DAY_MS);
}

/** A version's colour goes by its number, so it stays whichever others are shown. The live one has rings. */
const lookOf = (version, live) => classes(`tone${version % TONES}`, version === live && "live");

/** `all` maps each day to its totals, and `versions` pairs each version, newest first, with such a map. */
export function DailyChart({ all, versions, live, measure }) {
  const { title, tick, least } = MEASURES[measure];
  const days = daysUpToToday(all.keys());
  const figures = [all, ...versions.map(([, daily]) => daily)].flatMap((daily) =>
    [...daily.values()].map((totals) => totals[measure]),
  );
  // In percentages, so that it fits any width and its text keeps its size.
  const x = d3.scaleLinear(d3.extent(days), ["0%", "100%"]);
  const y = d3.scaleLinear(d3.extent([0, least, ...figures]), ["100%", "0%"]).nice(4);
  const dates = days.filter((_, n) => (days.length - 1 - n) % Math.ceil(days.length / MOST_DATES) === 0);

  function series(name, daily, kind) {
    const height = (day) => y(daily.get(day)[measure]);
    const joined = [...daily.keys()].filter((day) => daily.has(day + DAY_MS)); // a day without lists is a gap
    return html`<g class=${classes("series", kind)}>
      ${joined.map((day) => html`<line x1=${x(day)} y1=${height(day)} x2=${x(day + DAY_MS)} y2=${height(day + DAY_MS)} />`)}
      ${[...daily].map(
        ([day, totals]) =>
          html`<circle cx=${x(day)} cy=${height(day)} r="3">
            <title>${shortDay.format(day)}, ${name}: ${described(totals)}</title>
          </circle>`,
      )}
    </g>`;
  }

  return html`<div class="plot">
      <svg role="img" aria-label=${`${title} by day`}>
        ${y.ticks(4).map(
          (figure) =>
            html`<line class="grid" x2="100%" y1=${y(figure)} y2=${y(figure)} />
              <text y=${y(figure)} dx="-8" dy="4" text-anchor="end">${tick(figure)}</text>`,
        )}
        ${dates.map((day) => html`<text x=${x(day)} y="100%" dy="20" text-anchor="middle">${shortDay.format(day)}</text>`)}
        ${series("all versions", all, "all")}
        ${versions.map(([version, daily]) => series(`version ${version}`, daily, lookOf(version, live)))}
      </svg>
    </div>
    <${Key} versions=${versions.map(([version]) => version)} live=${live} />`;
}

const described = (totals) =>
  `${count(totals.converted)} of ${count(totals.served)} (${rate(totals.rate)}), value ${money(totals.value)}`;

/** Colours repeat among older versions, so only the live one and the newest are named. */
function Key({ versions, live }) {
  const named = d3.sort(versions, (version) => version !== live).slice(0, TONES);
  const others = versions.length - named.length;
  return html`<p class="row series-key">
      <span class="tag series all">All versions</span>
      ${named.map(
        (version) => html`<span class=${classes("tag", "series", lookOf(version, live))}>Version ${version}${version === live && ", live"}</span>`,
      )}
      ${others > 0 && html`<small>and ${count(others)} more: point at a dot for its version</small>`}
    </p>
    <p class="footnote">By the day served, in UTC. Recent lists may yet convert.</p>`;
}
