// One user's list at one moment, under the saved settings and under the edited ones.
import { post } from "../api.js";
import { Removable } from "../parts/form.js";
import { ItemPicker } from "../parts/lookup.js";
import { Loaded } from "../parts/states.js";
import { useResource } from "../resource.js";
import { html, useState } from "../ui.js";
import { nameOf } from "../words.js";
import { TimeInput } from "./controls.js";
import { HALF_A_TIME, ruleName } from "./draft.js";

const SETTLE_MS = 250;

export const pathOf = (name) => `placements/${encodeURIComponent(name)}`;

/** `edited` is null while the draft is unfinished, and `gap` then says why. */
export function Preview({ name, saved, edited, gap, version }) {
  const [user, setUser] = useState("");
  const [moment, setMoment] = useState(null);
  const [items, setItems] = useState([]);
  const timestamp = moment === HALF_A_TIME ? null : moment;
  const request = { user_id: user || null, timestamp, ids: items.map((item) => item.item_id) };
  const present = useList(name, saved, request, version);
  const proposed = useList(name, edited, request, version);
  const add = (item) => setItems([...items.filter((each) => each.item_id !== item.item_id), item]);
  return html`<section class="card preview" aria-labelledby="preview-title">
    <header><h2 id="preview-title">Preview</h2></header>
    <div class="row">
      <label>User <input type="text" placeholder="a new visitor" autocomplete="off" value=${user} onInput=${({ target }) => setUser(target.value)} /></label>
      <label>When <${TimeInput} value=${moment} onChange=${setMoment} /></label>
      ${timestamp === null && html`<span class="faint">${moment === null ? "now" : "now, until the hour is filled in too"}</span>`}
    </div>
    <${ItemPicker} label="Find the product on the page, or one in the basket" verb="Add" onPick=${add} />
    <${Removable} things=${items} name=${nameOf} onChange=${setItems} />
    <div class="side-by-side">
      <section aria-label="As saved" aria-busy=${present.busy}>
        <h3>As saved</h3>
        <${Loaded} resource=${present} what="the list">${(list) => html`<${List} list=${list} />`}<//>
      </section>
      <section aria-label="With your changes" aria-busy=${proposed.busy}>
        <h3>With your changes</h3>
        ${
          gap
            ? html`<p class="notice">${gap}</p>`
            : html`<${Loaded} resource=${proposed} what="the list">${(list) => html`<${List} list=${list} before=${present.data} />`}<//>`
        }
      </section>
    </div>
  </section>`;
}

function useList(name, settings, { ids, ...request }, version) {
  async function load(signal) {
    if (settings === null) return undefined;
    const items = settings.defaults.recipe === "rerank" ? { candidates: ids } : { basket: ids };
    const body = { settings, request: { ...request, ...items, reasons: true } };
    return { ...(await post(`${pathOf(name)}/preview`, body, signal)), settings };
  }
  return useResource(load, [name, settings, request, ids, version], { delay: SETTLE_MS, dropStale: true });
}

function List({ list: { items, warnings, rules, settings }, before }) {
  const ranks = before && new Map(before.items.map((item, n) => [item.item_id, n]));
  const names = rules.map((n) => ruleName(settings.rules[n], n));
  const pins = [settings.defaults, ...rules.map((n) => settings.rules[n])].flatMap((layer) => layer.pin ?? []);
  const missing = pins.filter((pin) => !items.some((item) => item.pinned && item.item_id === pin.item_id));
  return html`<small>${names.length ? `In force: ${names.join(", ")}` : "No rule is in force"}</small>
    ${warnings.map(({ message }) => html`<p class="notice warn">${message}</p>`)}
    ${items.length === 0 && html`<p class="notice warn">No item is eligible.</p>`}
    <ol class="listed">
      ${items.map(
        (item, n) =>
          html`<li key=${item.item_id}>
            <span class="faint figure">${n + 1}</span>
            <span class="grow"><span class="title">${nameOf(item)}</span><small>${item.reason?.text}</small></span>
            ${item.pinned && html`<span class="tag active">pinned</span>`}
            ${ranks && !item.pinned && html`<${Move} from=${ranks.get(item.item_id)} to=${n} />`}
          </li>`,
      )}
    </ol>
    ${
      missing.length > 0 &&
      html`<p class="notice warn">
        Not pinned in this list: ${missing.map((pin) => pin.item_id).join(", ")}. A pin needs an item that is eligible
        for this user, and a free rank on the page.
      </p>`
    }`;
}

function Move({ from, to }) {
  if (from === undefined) return html`<span class="tag good">added</span>`;
  return from !== to && html`<span class=${from > to ? "raises figure" : "lowers figure"}>${from > to ? "↑" : "↓"}${Math.abs(from - to)}</span>`;
}
