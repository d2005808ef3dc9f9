// An estimate and its 95% interval, in words and drawn against "no change".
import { html } from "../ui.js";
import { money } from "../words.js";

const HUGE_LIFT = 9; // from ten times the rate, a multiple reads better than a percentage
const OPEN_LIFT = 1000; // an upper bound beyond it says nothing

const change = (lift) => (lift >= HUGE_LIFT ? `×${d3.format(",.3~r")(1 + lift)}` : d3.format("+.1%")(lift));
const signedMoney = (amount) => `${amount > 0 ? "+" : ""}${money(amount)}`;

/** On a logarithmic scale, where half and double lie equally far from no change. */
export function RateInterval({ title, estimate, low, high }) {
  const isOpen = high === null || high > OPEN_LIFT;
  if (estimate === null && low <= 0) return html`<p class="faint">${title}: too few users have acted to tell.</p>`;
  const from = Math.log1p(low);
  const to = isOpen ? Infinity : Math.log1p(high);
  const middle = estimate === null ? Infinity : Math.log1p(estimate);
  // The scale holds the whole interval, unless a far end would squeeze the part that matters against the middle.
  const farthest = (points) => d3.max(points.filter(Number.isFinite), Math.abs);
  const whole = 1.15 * farthest([0.05, from, middle, to]);
  const reach = Math.min(whole, 1.5 * farthest([Math.log(5), middle, Math.max(from, 0), Math.min(to, 0)]));
  return html`<p>
      ${title} ${estimate !== null && html`<strong>${change(estimate)}</strong>,`}${" "}
      ${isOpen ? `at least ${change(low)}` : `from ${change(low)} to ${change(high)}`}
    </p>
    <${Bar} from=${from} middle=${middle} to=${to} reach=${reach} label=${(end) => change(Math.expm1(end))} />`;
}

export function MoneyInterval({ title, estimate, low, high }) {
  if (low === null) return null;
  return html`<p>${title} <strong>${signedMoney(estimate)}</strong>, from ${signedMoney(low)} to ${signedMoney(high)}</p>
    <${Bar} from=${low} middle=${estimate} to=${high} reach=${1.15 * Math.max(-low, high)} label=${signedMoney} />`;
}

/** An interval that goes beyond `reach` runs to the edge. */
function Bar({ from, middle, to, reach, label }) {
  const x = d3.scaleLinear([-reach, reach], ["0%", "100%"]).clamp(true);
  return html`<svg class="interval" aria-hidden="true">
    <line class="grid" x2="100%" y1="14" y2="14" />
    <line class="range" x1=${x(from)} x2=${x(to)} y1="14" y2="14" />
    <line class="zero" x1="50%" x2="50%" y2="28" />
    ${Number.isFinite(middle) && html`<circle cx=${x(middle)} cy="14" r="6" />`}
    <text y="42">${label(-reach)}</text>
    <text x="50%" y="42" text-anchor="middle">no change</text>
    <text x="100%" y="42" text-anchor="end">${label(reach)}</text>
  </svg>`;
}
