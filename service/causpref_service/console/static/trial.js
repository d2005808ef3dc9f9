// The user being tried: their values, their list, and the explanation of the chosen item.
import { useAddress } from "./address.js";
import { get, post } from "./api.js";
import { useResource } from "./resource.js";
import { useMemo, useRef } from "./ui.js";
import { wording } from "./words.js";

const SETTLE_MS = 120; // a slider sends one request when it rests, not one for each pixel

export function useTrial(model, isOnScreen) {
  const fields = useMemo(() => (model ? fieldsOf(model) : []), [model]);
  const [{ user, edited, history, basket, shown, recipe, results, popularity, picked }, change] = useAddress();
  const version = isOnScreen ? model?.graph.model_version : undefined;
  const stored = useResource(async (signal) => user && version && storedUser(user, signal), [user, version]);
  const idsOf = (items) => items.map((item) => item.item_id);
  const named = useLabels(version ? [...history, ...basket, ...shown, ...idsOf(results)] : []);
  const shownAt = useMemo(() => Math.floor(Date.now() / 1000), [shown.length]);

  // Maps, since a feature may be called __proto__. Of a stored user, only what was edited is sent.
  const typed = edited ?? (user ? new Map() : valuesBy(fields, example));
  const values = new Map([...Object.entries(stored.data?.user_id === user ? stored.data.features : {}), ...typed]);
  const valueOf = (field) => (fits(field, values.get(field.name)) ? values.get(field.name) : null);
  const given = fields.filter((field) => (user ? typed.has(field.name) : valueOf(field) !== null));
  const query = { features: Object.fromEntries(given.map((field) => [field.name, valueOf(field)])) };
  if (user) query.user_id = user;
  const impressions = shown.map((item_id) => ({ item_id, event: "impression", timestamp: shownAt }));
  if (history.length || shown.length) query.history = [...history, ...impressions];
  if (shown.length) query.fatigue = true;
  if (basket.length) query.basket = basket;
  if (recipe) query.recipe = recipe;
  if (recipe === "rerank") {
    query.candidates = idsOf(results);
    query.relevance = Object.fromEntries(results.map(({ item_id, relevance }) => [item_id, relevance]));
  }
  if (popularity !== null) query.popularity = popularity;

  const list = useResource(async (signal) => version && recommend(query, signal), [version, query], {
    delay: SETTLE_MS,
  });
  const asked = list.data?.query;
  const chosen = picked ?? list.data?.items[0]?.item_id;
  const why = useResource(
    async (signal) => (asked && chosen !== undefined ? explain(asked, chosen, signal) : undefined),
    [list.data?.model_version, asked, chosen],
    { dropStale: true },
  );

  const stay = { picked: chosen ?? null }; // the item explained does not change while a value is typed
  const blank = { user: null, edited: new Map(), history: [], basket: [], shown: [], results: [], picked: null };
  return {
    ...{ fields, query, list, why, chosen, user, stored, recipe, popularity, valueOf },
    history: history.map(named),
    basket: basket.map(named),
    shown: d3.groups(shown, (id) => id).map(([id, showings]) => ({ ...named(id), times: showings.length })),
    results: results.map((result) => ({ ...named(result.item_id), ...result })),
    setShown: (items) => change({ shown: shown.filter((id) => idsOf(items).includes(id)) }),
    showAgain: ({ item_id }) => change({ ...stay, shown: [...shown, item_id] }),
    setResults: (items) => change({ results: items.map(({ item_id, relevance }) => ({ item_id, relevance })) }),
    addResult: ({ item_id }) => idsOf(results).includes(item_id) || change({ results: [...results, { item_id, relevance: 0 }] }),
    setRecipe: (name) => change({ recipe: name, popularity: null, picked: null }),
    setHistory: (items) => change({ history: idsOf(items) }),
    setBasket: (items) => change({ basket: idsOf(items) }),
    add: (to, { item_id }) => change({ [to]: [...new Set([...{ history, basket }[to], item_id])], picked: null }),
    pick: (item_id) => change({ picked: item_id }),
    setPopularity: (weight) => change({ ...stay, popularity: weight }),
    set: (field, value) => change({ ...stay, edited: new Map(typed).set(field.name, value) }),
    load: (id) => (change({ ...blank, user: id, edited: null }), stored.reload()),
    shuffle: () => change({ user: null, edited: valuesBy(fields, random), picked: null }),
    clear: () => change(blank),
  };
}

async function storedUser(id, signal) {
  const path = `users/${encodeURIComponent(id)}`;
  const [user, { events }] = await Promise.all([get(path, signal), get(`${path}/events?limit=3`, signal)]);
  return { ...user, latest: await Promise.all(events.map((event) => labelled(event.item_id, signal))) };
}

/** The item with its label, or null if it is hidden or unknown. */
export async function listedItem(item_id, signal) {
  const { items } = await get(`items?${new URLSearchParams({ q: item_id.slice(0, 200), limit: 100 })}`, signal);
  return items.find((item) => item.item_id === item_id) ?? null;
}

const labelled = async (item_id, signal) => (await listedItem(item_id, signal)) ?? { item_id, label: null };

/** Looks up each id's label, once. */
export function useLabels(ids) {
  const known = useRef(new Map()).current;
  async function load(signal) {
    for (const id of ids) if (!known.has(id)) known.set(id, await labelled(id, signal));
  }
  useResource(load, [ids]);
  return (item_id) => known.get(item_id) ?? { item_id, label: null };
}

const recommend = async (query, signal) => ({
  ...(await post("recommend", { ...query, reasons: true }, signal)),
  query,
});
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
    const used = environment || edges.length > 0;
    const matched = edges.some((edge) => wording.relations.get(edge.relation)?.same_value);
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
