// Numbers, values and times as people read them.

const LONGEST_VALUE = 80; // characters: free text would fill the page
const upToSixDigits = d3.format(",.6~r");
const shortTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const count = d3.format(",");
export const fixed = d3.format(".2f");
export const signed = d3.format("+.2f");
export const precise = d3.format(".4f");
export const rate = (share) => (share === null ? "–" : d3.format(".2%")(share));
export const strength = (value) => (value > 0 && value < 0.01 ? "<0.01" : fixed(value));
export const time = (iso) => shortTime.format(new Date(iso));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const nameOf = (item) => item.label ?? item.item_id;
export const featureOf = (nodeId) => nodeId.slice(nodeId.indexOf(".") + 1);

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

export function valueOf({ kind, feature, value }) {
  if (kind === "history" || kind === "basket") return plural(value, "item");
  const isVector = Array.isArray(value) && typeof value[0] === "number" && feature !== "location";
  const text = isVector ? plural(value.length, "number") : shown(value);
  return text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text;
}

export const kilometres = (km) => `${d3.format(",.2~r")(km)} km`;

/** What a parent acts through, for one item. */
export function through({ feature, value }) {
  if (value === null) return feature;
  if (feature === "distance_km") return `${kilometres(value)} away`;
  if (feature === "km_from_chosen") return `${kilometres(value)} from a place chosen before`;
  if (feature === "times_chosen") return `chosen ${plural(value, "time")} before`;
  return `${feature} ${shown(value)}`;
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
