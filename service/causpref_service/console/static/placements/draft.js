// A placement while it is edited. Filters and caps become rows, which may be unfinished; all else stays as stored.

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(name, value)]));

/** A filter is a list of alternatives, each a list of `{column, operator, value}`. */
const conditionsOf = (filter) =>
  [filter].flat().map((allOf) =>
    Object.entries(allOf).flatMap(([column, tests]) =>
      Object.entries(tests).map(([operator, value]) => ({ column, operator, value })),
    ),
  );

function filterOf(alternatives) {
  const testsOf = (conditions) => Object.fromEntries(conditions.map(({ operator, value }) => [operator, value]));
  const filters = alternatives.map((conditions) =>
    Object.fromEntries(d3.rollup(conditions, testsOf, ({ column }) => column)),
  );
  return filters.length === 1 ? filters[0] : filters;
}

function draftField(name, value) {
  if (name === "filter") return conditionsOf(value);
  if (name === "boost") return value.map((boost) => mapValues(boost, draftField));
  if (name === "max_per") return Object.entries(value).map(([column, most]) => ({ column, most }));
  return value;
}

function storedField(name, value) {
  if (name === "filter") return filterOf(value);
  if (name === "boost") return value.map((boost) => mapValues(boost, storedField));
  if (name === "max_per") return Object.fromEntries(value.map(({ column, most }) => [column, most]));
  return value;
}

const converted = ({ defaults, rules }, field) => ({
  defaults: mapValues(defaults, field),
  rules: rules.map((rule) => mapValues(rule, field)),
});

export const HALF_A_TIME = "unfinished"; // in place of a time whose date or hour is not filled in
export const NO_SETTINGS = { defaults: {}, rules: [] };
export const draftOf = (settings) => converted(settings, draftField);
export const settingsOf = (draft) => converted(draft, storedField);

const isBlank = (value) => value === null || value === "" || value.length === 0;

/** The object with one field changed, or without it if the value is blank. */
export function withField(object, name, value) {
  const { [name]: _, ...others } = object;
  return isBlank(value) ? others : { ...object, [name]: value };
}

export const ruleName = (rule, index) => rule.name ?? `Rule ${index + 1}`;

/** What must be finished before the draft can be previewed or saved, or null. */
export function unfinished({ defaults, rules }) {
  for (const [name, layer] of [["Always", defaults], ...rules.map((rule, n) => [ruleName(rule, n), rule])]) {
    const gap = gapIn(layer);
    if (gap) return `${name}: ${gap}.`;
  }
  return null;
}

function gapIn({ filter = [], boost = [], pin = [], max_per = [], from, until }) {
  if ([from, until].includes(HALF_A_TIME)) return "fill in both the date and the hour, or clear them";
  const repeats = (rows, key) => new Set(rows.map(key)).size < rows.length;
  for (const conditions of [filter, ...boost.map((each) => each.filter)].flat()) {
    const blank = conditions.find(({ value }) => isBlank(value));
    if (blank) return `give ${blank.column} a value, or remove the condition`;
    if (repeats(conditions, ({ column, operator }) => JSON.stringify([column, operator])))
      return "two conditions make the same test of one column; keep one";
  }
  if (boost.some(({ filter, by }) => isBlank(filter) || isBlank(by))) return "a boost needs a condition and an amount";
  if (pin.some(({ rank }) => isBlank(rank))) return "give each pin a rank";
  if (max_per.some(({ most }) => isBlank(most))) return "give each limit a number";
  return repeats(max_per, ({ column }) => column) ? "a column has two limits; keep one" : null;
}

/** Milliseconds since 1970 of a time as the API reads it: a number, or text that is in UTC unless it has a zone. */
export function milliseconds(time) {
  if (typeof time === "number") {
    const unit = [1, 1e3, 1e6, 1e9].find((each) => Math.abs(time) < 1e11 * each);
    return (1000 * time) / unit;
  }
  return Date.parse(/:\d\d(\.\d+)?$/.test(time) && !/[+-]\d\d:\d\d$/.test(time) ? `${time}Z` : time);
}
