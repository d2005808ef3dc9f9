// Numbers, values and times as people read them.

const LONGEST_VALUE = 80; // characters: free text would fill the page
const TASTE = "taste, which is learned from who chose what";
const upToSixDigits = d3.format(",.6~r");
const shortTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const hundredths = (value) => +value.toFixed(2) + 0; // adding zero turns −0 into 0

// How the server's terms are put in words: see `wording` in GET /graph. Maps, as a column may have any name.
export const wording = { parents: new Map(), vias: new Map(), relations: new Map() };

export function learnWording(given) {
  for (const part of Object.keys(wording)) wording[part] = new Map(Object.entries(given[part]));
}

export const RECIPES = {
  "for-you": "For you: the likeliest choices",
  discover: "Discover: beyond the best sellers",
  "bought-together": "Bought together",
  "buy-again": "Buy again",
  feed: "Feed",
  rerank: "Order search results",
};

export const count = d3.format(",");
export const fixed = (value) => d3.format(".2f")(hundredths(value));
export const signed = (value) => (hundredths(value) === 0 ? "0.00" : d3.format("+.2f")(value));
export const precise = d3.format(".4f");
export const rate = (share) => (share === null ? "–" : d3.format(".2%")(share));
export const share = d3.format("~%");
export const money = (amount) => d3.format(amount !== 0 && Math.abs(amount) < 0.1 ? ".2r" : ",.2f")(amount);
export const strength = (value) => (value > 0 && value < 0.01 ? "<0.01" : fixed(value));
export const time = (iso) => shortTime.format(new Date(iso));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const nameOf = (item) => item.label ?? item.item_id;
export const featureOf = (nodeId) => parentName({ feature: nodeId.slice(nodeId.indexOf(".") + 1) });

export function percent(share) {
  if (share === null) return "–";
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

export function shown(value) {
  if (value === null || value === undefined) return "not known";
  if (Array.isArray(value)) return value.map(shown).join(", ");
  if (typeof value !== "number") return value;
  return Math.abs(value) < 1e4 || Math.abs(value) >= 1e15
    ? String(+value.toPrecision(6))
    : upToSixDigits(value);
}

/** `left_blank` is no column of the user's, so it is spelled out. */
export const parentName = ({ feature }) => (feature === "left_blank" ? "fields left blank" : feature);

export function valueOf({ kind, feature, value }) {
  const unit = wording.parents.get(kind)?.unit;
  if (unit) return plural(value, unit);
  if (value === null && kind !== "feature") return "";
  const isVector = Array.isArray(value) && typeof value[0] === "number" && feature !== "location";
  const text = isVector ? plural(value.length, "number") : shown(value);
  return text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text;
}

/** A via's value, in its unit. */
export function measured({ feature, value }) {
  const unit = typeof value === "number" && wording.vias.get(feature)?.unit;
  if (unit === "km") return `${d3.format(",.2~r")(value)} km`;
  return unit === "times" ? plural(value, "time") : shown(value);
}

/** What a parent acts through, for one item. */
export function through(via) {
  const label = wording.vias.get(via.feature)?.label;
  if (label) return label.replace("{value}", () => measured(via));
  if (via.feature === "taste") return via.value === null ? TASTE : `its words ${shown(via.value)}`;
  return via.value === null ? via.feature : `${via.feature} ${shown(via.value)}`;
}

/** Of a version, or of a job, whose request may leave options to the live version. */
export const trainingOptions = ({ preset, seed, environment, sequences, max_users }) =>
  [
    preset ? `${preset} preset` : "preset as before",
    `seed ${seed ?? "as before"}`,
    environment && `by ${environment}`,
    sequences && "sequences",
    max_users && `at most ${plural(max_users, "user")}`,
  ]
    .filter(Boolean)
    .join(" · ");

export function duration(seconds) {
  const [size, unit] =
    seconds >= 172_800 ? [86_400, "day"] : seconds >= 7200 ? [3600, "hour"] : [60, "minute"];
  return seconds < 120 ? plural(seconds, "second") : plural(Math.round(seconds / size), unit);
}
