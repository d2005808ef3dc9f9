// The user being tried: their values, their list, and the explanation of the chosen item.
import { post } from "./api.js";
import { useResource } from "./resource.js";
import { useMemo, useState } from "./ui.js";

const SETTLE_MS = 120; // a slider sends one request when it rests, not one for each pixel

export function useTrial(model, shown) {
  const fields = useMemo(() => (model ? fieldsOf(model) : []), [model]);
  const [edited, setValues] = useState(null);
  const [history, setHistory] = useState(linkedHistory);
  const [basket, setBasket] = useState([]);
  const [popularity, setPopularity] = useState(1);
  const [picked, pick] = useState(null);
  const values = edited ?? valuesBy(fields, example); // a Map, since a feature may be called __proto__

  const given = fields.filter((field) => fits(field, values.get(field.name)));
  const query = { features: Object.fromEntries(given.map(({ name }) => [name, values.get(name)])) };
  if (history.length) query.history = history.map((item) => item.item_id);
  if (basket.length) query.basket = basket.map((item) => item.item_id);
  if (popularity !== 1) query.popularity = popularity;

  const version = shown ? model?.graph.model_version : undefined;
  const list = useResource(async (signal) => version && recommend(query, signal), [version, query], {
    delay: SETTLE_MS,
  });
  const [asked, chosen] = [list.data?.query, picked ?? list.data?.items[0]?.item_id];
  const why = useResource(
    async (signal) => (asked && chosen !== undefined ? explain(asked, chosen, signal) : undefined),
    [list.data?.model_version, asked, chosen],
  );

  const stay = () => pick(chosen ?? null); // the item explained does not change while a value is typed
  function replace(next) {
    setValues(next);
    pick(null);
  }
  return {
    ...{ fields, query, list, why, chosen, pick, history, setHistory, basket, setBasket, popularity },
    setPopularity: (weight) => (stay(), setPopularity(weight)),
    valueOf: (field) => (fits(field, values.get(field.name)) ? values.get(field.name) : null),
    set: (field, value) => (stay(), setValues(new Map(values).set(field.name, value))),
    shuffle: () => replace(valuesBy(fields, random)),
    clear: () => (replace(new Map()), setHistory([]), setBasket([])),
  };
}

/** A link may name the first history, as in /?history=r131&history=r7. */
const linkedHistory = () =>
  new URLSearchParams(location.search).getAll("history").map((item_id) => ({ item_id }));

const recommend = async (query, signal) => ({ ...(await post("recommend", query, signal)), query });
const explain = async (query, item_id, signal) => ({
  ...(await post("explain", { ...query, item_id }, signal)),
  query,
});

/** The features that the model reads: the environment, the parents by strength, then the unused. */
function fieldsOf({ schema, graph }) {
  const fields = schema.user_features.flatMap((feature) => {
    const edges = graph.edges.filter(
      (edge) => edge.source === `user.${feature.axis ? "location" : feature.name}`,
    );
    if (!("values" in feature || "median" in feature || edges.length)) return [];
    const environment = feature.name === schema.environment;
    const weight = environment ? Number.MAX_VALUE : d3.sum(edges, (edge) => edge.strength);
    const [used, matched] = [
      environment || edges.length > 0,
      edges.some((edge) => edge.relation === "match"),
    ];
    return { values: [], ...feature, environment, weight, used, matched, step: stepOf(feature) };
  });
  return fields.sort((a, b) => b.used - a.used || b.weight - a.weight);
}

function stepOf({ type, axis, minimum, median, maximum }) {
  if (type !== "number") return null;
  if (axis) return 0.0001; // degrees: about ten metres
  const fine = 10 ** Math.floor(Math.log10((maximum - minimum) / 50));
  return [minimum, median, maximum].every(Number.isInteger) ? Math.max(fine, 1) : fine;
}

export const rounded = (field, value) => +(Math.round(value / field.step) * field.step).toPrecision(12);

/** There is nothing to choose from: the value can only be typed. */
export const isFreeForm = ({ type, values }) =>
  type === "text" || type === "vector" || (type !== "number" && values.length === 0);

/** A value left from another version may be of another type. */
function fits(field, value) {
  const several = field.type === "list" || field.type === "vector";
  if (several !== Array.isArray(value)) return false;
  const numeric = field.type === "number" || field.type === "vector";
  return typeof (several ? value[0] : value) === (numeric ? "number" : "string");
}

const valuesBy = (fields, choose) =>
  new Map(fields.map((field) => [field.name, isFreeForm(field) ? null : choose(field)]));

/** Not the average user, for whom no feature would make a difference. */
function example(field) {
  if (field.axis) return rounded(field, field.median);
  if (field.type === "number") return rounded(field, field.median + 0.4 * (field.maximum - field.median));
  const value = field.values[Math.min(1, field.values.length - 1)];
  return field.type === "list" ? [value] : value;
}

function random(field) {
  if (field.type === "number") {
    const end = Math.random() < 0.5 ? field.minimum : field.maximum;
    return rounded(field, field.median + Math.random() ** 1.5 * (end - field.median));
  }
  const value = field.values[Math.floor(Math.random() * Math.min(field.values.length, 24))];
  return field.type === "list" ? [value] : value;
}
