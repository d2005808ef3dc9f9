// From the baseline to the score, one parent at a time.
import { classes, html } from "../ui.js";
import { fixed, parentName, plural, signed, through, valueOf, wording } from "../words.js";

const MOST_STEPS = 8;

export function Waterfall({ explanation: { baseline, baseline_parts, score, parents } }) {
  const { item, ...others } = baseline_parts;
  const general = Object.entries(others)
    .filter(([, contribution]) => contribution !== 0)
    .map(([name, contribution]) => ({ name: name.replaceAll("_", " "), value: "", contribution }));
  const shared = stepsBetween(item, baseline, general);
  const personal = stepsBetween(baseline, score, summarised(parents));
  const [low, high] = d3.extent([item, baseline, score, ...[...shared, ...personal].map((step) => step.to)]);
  const margin = (high - low || 1) * 0.04;
  const x = d3.scaleLinear([low - margin, high + margin], [0, 100]);
  const at = (value) => ({ left: `${x(value)}%` });
  const link = (value) => html`<i class="link" style=${at(value)} />`;
  const level = (name, whose, value, linked) =>
    html`<tr class=${classes(name === "Score" && "total")}>
      <th scope="row">${name} <span class="faint">${whose}</span></th>
      <td class="track">${linked && link(value)}<i class="mark" style=${at(value)} /></td>
      <td class="figure">${fixed(value)}</td>
    </tr>`;
  function step({ name, value, from, to, printed }) {
    const tone = to >= from ? "raises" : "lowers";
    const span = { ...at(Math.min(from, to)), width: `${Math.abs(x(to) - x(from))}%` };
    return html`<tr>
      <th scope="row" title=${`${name} ${value}`}>${name} <span class="faint">${value}</span></th>
      <td class="track">${link(from)}<i class=${classes("bar", tone)} style=${span} /></td>
      <td class=${classes("figure", tone)}>${signed(printed)}</td>
    </tr>`;
  }
  return html`<table class="chart waterfall" aria-label="From baseline to score">
    <tbody>
      ${shared.length > 0 && level("Item", "in training", item, false)} ${shared.map(step)}
      ${level("Baseline", "anyone", baseline, shared.length > 0)} ${personal.map(step)}
      ${level("Score", "this user", score, true)}
    </tbody>
  </table>`;
}

/** Each step's two ends, and the figure to print: rounded by largest remainder, so that the column adds up. */
function stepsBetween(start, end, steps) {
  const hundredths = (value) => Math.round(100 * value.toFixed(2));
  const whole = steps.map((step) => hundredths(step.contribution));
  const short = hundredths(end) - hundredths(start) - d3.sum(whole);
  const byRemainder = d3.sort(
    d3.range(steps.length),
    (n) => short * (whole[n] - 100 * steps[n].contribution),
  );
  for (const n of byRemainder.slice(0, Math.abs(short))) whole[n] += Math.sign(short);
  let level = start;
  return steps.map((step, n) => ({
    ...step,
    from: level,
    to: (level += step.contribution),
    printed: whole[n] / 100,
  }));
}

/** Some vias say more than the parent's value, as a distance does beside the user's coordinates. */
function noteOn(parent) {
  const via = parent.via.find(({ feature }) => wording.vias.get(feature)?.replaces_value);
  return via ? through(via) : valueOf(parent);
}

/** The smallest parents share one step, so that the steps still add up. */
function summarised(parents) {
  const bySize = d3.sort(parents, (parent) => -Math.abs(parent.contribution));
  const rest = parents.length > MOST_STEPS ? bySize.slice(MOST_STEPS - 1) : [];
  const steps = parents
    .filter((parent) => !rest.includes(parent))
    .map((parent) => ({ name: parentName(parent), value: noteOn(parent), contribution: parent.contribution }));
  const contribution = d3.sum(rest, (parent) => parent.contribution);
  return rest.length ? [...steps, { name: plural(rest.length, "other"), value: "", contribution }] : steps;
}
