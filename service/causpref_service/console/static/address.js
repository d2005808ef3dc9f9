// The address after its "#": the view, and the user being tried. A browser never sends that part to a server.
import { useLayoutEffect, useState } from "./ui.js";
import { RECIPES } from "./words.js";

const SETTLE_MS = 250; // browsers limit how often an address may change

export const viewInAddress = () => location.hash.slice(1).split("?")[0];

/** Whatever in the address cannot be read is left at its default. */
function read() {
  const given = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  const ids = (name) => [...new Set(given.getAll(name))].filter(Boolean);
  const popularity = Number.parseFloat(given.get("popularity"));
  return {
    user: given.get("user") || null,
    edited: featuresIn(given.get("features")),
    history: ids("history"),
    basket: ids("basket"),
    shown: given.getAll("shown").filter(Boolean), // once for each showing
    recipe: Object.hasOwn(RECIPES, given.get("recipe")) ? given.get("recipe") : null,
    results: ids("result").map((item_id, n) => ({ item_id, relevance: +given.getAll("relevance")[n] || 0 })),
    popularity: popularity >= 0 && popularity <= 1 ? popularity : null,
    picked: given.get("item") || null,
  };
}

function featuresIn(text) {
  try {
    return new Map(Object.entries(JSON.parse(text)));
  } catch {
    return null;
  }
}

function spelled({ user, edited, history, basket, shown, recipe, results, popularity, picked }) {
  const pairs = [
    ["user", user],
    ["features", edited && JSON.stringify(Object.fromEntries(edited))],
    ...history.map((id) => ["history", id]),
    ...basket.map((id) => ["basket", id]),
    ...shown.map((id) => ["shown", id]),
    ["recipe", recipe],
    ...results.map(({ item_id }) => ["result", item_id]),
    ...results.map(({ relevance }) => ["relevance", relevance]),
    ["popularity", popularity],
    ["item", picked],
  ];
  return new URLSearchParams(pairs.filter(([, value]) => value !== null)).toString();
}

/** The state, and a function that changes parts of it. A link that names only a view keeps the state. */
export function useAddress() {
  const [state, setState] = useState(read);
  const [moves, setMoves] = useState(0);
  // Layout effects run with the render. A plain one runs after the paint, and would miss a link followed between.
  useLayoutEffect(() => {
    function follow() {
      if (location.hash.includes("?")) setState(read());
      setMoves((before) => before + 1);
    }
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const text = spelled(state);
  useLayoutEffect(() => {
    if (!text && !location.hash.includes("?")) return;
    const seen = location.hash;
    function write() {
      if (location.hash !== seen) return; // a link was followed, and its `hashchange` is still to come
      history.replaceState(null, "", `#${viewInAddress() || "try"}${text && `?${text}`}`);
    }
    const timer = setTimeout(write, SETTLE_MS);
    return () => clearTimeout(timer);
  }, [text, moves]);
  return [state, (changes) => setState((before) => ({ ...before, ...changes }))];
}
