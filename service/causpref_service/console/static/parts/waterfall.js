// From the baseline to the score, one parent at a time.
import { classes, html } from "../ui.js";
import { fixed, plural, signed, valueOf } from "../words.js";

const MOST_STEPS = 8;

export function Waterfall({ explanation: { baseline, score, parents } }) {
  let level = baseline;
  const steps = summarised(parents).map((step) => ({
    ...step,
    from: level,
    to: (level += step.contribution),
  }));
  const [low, high] = d3.extent([baseline, score, ...steps.map((step) => step.to)]);
  const margin = (high - low || 1) * 0.04;
  const x = d3.scaleLinear([low - margin, high + margin], [0, 100]);
  const at = (value) => ({ left: `${x(value)}%` });
  const mark = (value) => html`<i class="mark" style=${at(value)} />`;
  const bar = ({ from, to }) =>
    html`<i class="link" style=${at(from)} />
      <i
        class=${classes("bar", to >= from ? "raises" : "lowers")}
        style=${{ ...at(Math.min(from, to)), width: `${Math.abs(x(to) - x(from))}%` }}
      />`;
  return html`<table class="chart waterfall" aria-label="From baseline to score">
    <tbody>
      <tr>
        <th scope="row">Baseline <span class="faint">anyone</span></th>
        <td class="track">${mark(baseline)}</td>
        <td class="figure">${fixed(baseline)}</td>
      </tr>
      ${steps.map(
        (step) =>
          html`<tr>
            <th scope="row" title=${`${step.name} ${step.value}`}>${step.name} <span class="faint">${step.value}</span></th>
            <td class="track">${bar(step)}</td>
            <td class=${classes("figure", step.contribution >= 0 ? "raises" : "lowers")}>${signed(step.contribution)}</td>
          </tr>`,
      )}
      <tr class="total">
        <th scope="row">Score <span class="faint">this user</span></th>
        <td class="track"><i class="link" style=${at(score)} />${mark(score)}</td>
        <td class="figure">${fixed(score)}</td>
      </tr>
    </tbody>
  </table>`;
}

/** The smallest parents share one step, so that the steps still add up. */
function summarised(parents) {
  const bySize = d3.sort(parents, (parent) => -Math.abs(parent.contribution));
  const rest = parents.length > MOST_STEPS ? bySize.slice(MOST_STEPS - 1) : [];
  const steps = parents
    .filter((parent) => !rest.includes(parent))
    .map((parent) => ({ name: parent.feature, value: valueOf(parent), contribution: parent.contribution }));
  const contribution = d3.sum(rest, (parent) => parent.contribution);
  return rest.length ? [...steps, { name: plural(rest.length, "other"), value: "", contribution }] : steps;
}
