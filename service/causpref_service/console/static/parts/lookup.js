// Finding an item by its name, and a stored user by their id.
import { get } from "../api.js";
import { useResource } from "../resource.js";
import { html, useEffect, useState } from "../ui.js";
import { nameOf, plural } from "../words.js";

const MOST_FOUND = 6;

/**
 * A search box. Each of `actions` is a button beside every item found: its `verb`, its `label` for an item's
 * name, and what it `does`. `byId` is one for the typed text itself, since the search finds no hidden item.
 */
function Search({ label, placeholder, actions, byId }) {
  const [text, setText] = useState("");
  const isTyped = text.trim() !== "";
  const find = (signal) => get(`items?${new URLSearchParams({ q: text, limit: MOST_FOUND })}`, signal);
  const found = useResource(async (signal) => isTyped && find(signal), [text], { delay: 150 });
  const items = (isTyped && !found.error && found.data?.items) || [];
  const button = (item, { verb, label, does }) =>
    html`<button type="button" class="quiet" aria-label=${label?.(nameOf(item))} onClick=${() => (does(item), setText(""))}>
      ${verb}
    </button>`;
  const row = (item) =>
    html`<li key=${item.item_id}>
      <span>${nameOf(item)} ${item.label !== null && html`<span class="faint">${item.item_id}</span>`}</span>
      ${actions.map((action) => button(item, action))}
    </li>`;
  const nothingFound = items.length === 0 && "No listed item matches. ";
  return html`<search class="lookup">
    <input
      type="search" aria-label=${label} placeholder=${placeholder ?? label} maxlength="200"
      autocomplete="off" value=${text} onInput=${({ target }) => setText(target.value)}
    />
    ${items.length > 0 && html`<ul class="found" aria-label="Items found">${items.map(row)}</ul>`}
    <div role="status">
      ${
        isTyped && !found.busy && !items.some((item) => item.item_id === text) &&
        html`<small>
          ${found.error?.message ?? html`${nothingFound}A hidden item goes by its exact id.`}
          ${button({ item_id: text, label: null }, byId)}
        </small>`
      }
    </div>
  </search>`;
}

export function ItemSearch({ trial, explain }) {
  const addingTo = (name, verb, does) => ({ verb, label: (item) => `Add ${item} to the ${name}`, does });
  const actions = [
    addingTo("history", "History", (item) => trial.add("history", item)),
    trial.recipe === "rerank"
      ? addingTo("search results", "Result", trial.addResult)
      : addingTo("basket", "Basket", (item) => trial.add("basket", item)),
    { verb: "Why?", label: (item) => `Explain ${item}`, does: explain },
  ];
  return html`<${Search}
    label="Find an item" placeholder="Find any item: add it, or ask why" actions=${actions}
    byId=${{ verb: "Explain this id", does: explain }}
  />`;
}

export const ItemPicker = ({ label, verb, onPick }) =>
  html`<${Search}
    label=${label} actions=${[{ verb, label: (item) => `${verb} ${item}`, does: onPick }]}
    byId=${{ verb: `${verb} this id`, does: onPick }}
  />`;

export function StoredUser({ trial: { user, stored, load } }) {
  const [text, setText] = useState(user ?? "");
  useEffect(() => setText(user ?? ""), [user]);
  return html`<form class="lookup" onSubmit=${(event) => (event.preventDefault(), load(text || null))}>
    <div class="row">
      <input
        type="search" class="grow" aria-label="A stored user's id" placeholder="Or a stored user's id"
        autocomplete="off" value=${text} onInput=${({ target }) => setText(target.value)}
      />
      <button>Load</button>
    </div>
    <div role="status">${user !== null && !stored.busy && html`<small>${described(stored)}</small>`}</div>
  </form>`;
}

function described({ data, error }) {
  if (error?.status === 403) {
    return "Their stored values and events count, and explanations quote them. Only the admin key fills in the form.";
  }
  if (error) return error.status === 404 ? "Nobody is stored under this id." : error.message;
  const latest = data.latest.length > 0 ? `, the latest on ${data.latest.map(nameOf).join(", ")}` : "";
  return `${plural(data.events, "stored event")}${latest}. Changes here are not saved.`;
}
