// Finding an item by its name, and a stored user by their id.
import { get } from "../api.js";
import { useResource } from "../resource.js";
import { html, useEffect, useState } from "../ui.js";
import { nameOf, plural } from "../words.js";

const MOST_FOUND = 6;

export function ItemSearch({ trial, explain }) {
  const [text, setText] = useState("");
  const find = (signal) => get(`items?${new URLSearchParams({ q: text, limit: MOST_FOUND })}`, signal);
  const found = useResource(async (signal) => text.trim() && find(signal), [text], { delay: 150 });
  const items = (text.trim() && !found.error && found.data?.items) || [];
  const action = (item, verb, label, act) =>
    html`<button type="button" class="quiet" aria-label=${label} onClick=${() => (act(item), setText(""))}>
      ${verb}
    </button>`;
  const row = (item) =>
    html`<li key=${item.item_id}>
      <span>${nameOf(item)} ${item.label !== null && html`<span class="faint">${item.item_id}</span>`}</span>
      ${action(item, "History", `Add ${nameOf(item)} to the history`, () => trial.add("history", item))}
      ${action(item, "Basket", `Add ${nameOf(item)} to the basket`, () => trial.add("basket", item))}
      ${action(item, "Why?", `Explain ${nameOf(item)}`, explain)}
    </li>`;
  return html`<search class="lookup">
    <input
      type="search" aria-label="Find an item" placeholder="Find any item: add it, or ask why" maxlength="200"
      autocomplete="off" value=${text} onInput=${({ target }) => setText(target.value)}
    />
    ${items.length > 0 && html`<ul class="found" aria-label="Items found">${items.map(row)}</ul>`}
    <div role="status">
      ${
        text.trim() && !found.busy && items.length === 0 &&
        html`<small>
          ${found.error?.message ?? "No listed item matches. A hidden one can be explained by its id."}
          ${action({ item_id: text }, "Explain this id", null, explain)}
        </small>`
      }
    </div>
  </search>`;
}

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
  if (error?.status === 403) return "Their stored values and events count, but only the admin key shows them.";
  if (error) return error.status === 404 ? "Nobody is stored under this id." : error.message;
  const latest = data.latest.length > 0 ? `, the latest on ${data.latest.map(nameOf).join(", ")}` : "";
  return `${plural(data.events, "stored event")}${latest}. Changes here are not saved.`;
}
