// The form that /schema describes. An empty field is a value that is not known.
import { rounded } from "../trial.js";
import { classes, html, useId, useState } from "../ui.js";
import { nameOf, plural, RECIPES } from "../words.js";

const CONTROLS = {
  number: NumberControl,
  category: CategoryControl,
  list: ListControl,
  text: TextControl,
  vector: VectorControl,
};
const MOST_OPTIONS = 60;

/** Too many values for a menu, or a match edge, which holds for any value. */
const isTyped = (field) => field.matched || field.values.length > MOST_OPTIONS;

export function UserForm({ trial }) {
  const [used, unused] = [true, false].map((wanted) => trial.fields.filter((field) => field.used === wanted));
  const fields = (some) =>
    some.map((field) => html`<${Field} key=${field.name} field=${field} trial=${trial} />`);
  return html`<form onSubmit=${(event) => event.preventDefault()}>
    <div class="fields">
      ${trial.fields.length === 0 && html`<p class="faint">This model reads no user features, only a history.</p>`}
      ${fields(used)}
      ${unused.length > 0 && html`<p class="divider">Not in the graph: these change nothing</p>`} ${fields(unused)}
    </div>
    <${History} stored=${trial.user !== null} items=${trial.history} onChange=${trial.setHistory} />
    <${Items} title="Shown and passed over" items=${trial.shown} name=${timesShown} onChange=${trial.setShown} />
    <${Items} title="Basket" items=${trial.basket} name=${nameOf} onChange=${trial.setBasket} />
    <${Recipe} value=${trial.recipe} onChange=${trial.setRecipe} />
    ${trial.recipe === "rerank" && html`<${SearchResults} items=${trial.results} onChange=${trial.setResults} />`}
    <${Popularity} value=${trial.popularity} byRecipe=${trial.recipe !== null} onChange=${trial.setPopularity} />
  </form>`;
}

function Field({ field, trial }) {
  const id = useId();
  const Control = CONTROLS[field.type];
  return html`<div class=${classes("field", field.type, !field.used && "unused")}>
    <label id=${`${id}-name`} for=${id} title=${field.name}>${field.name}</label>
    <${Control} id=${id} field=${field} value=${trial.valueOf(field)} onChange=${(value) => trial.set(field, value)} />
    ${field.environment && html`<small>The environment: it selects which edges apply.</small>`}
  </div>`;
}

/** Its value is null while it is empty. */
export function NumberInput({ value, onChange, ...attributes }) {
  const [typed, setTyped] = useState(null); // kept as typed, or "1.0" could never become "1.05"
  function type({ target }) {
    setTyped(target.value);
    onChange(Number.isFinite(target.valueAsNumber) ? target.valueAsNumber : null);
  }
  return html`<input
    type="number" step="any" ...${attributes} value=${typed ?? value ?? ""} onInput=${type} onBlur=${() => setTyped(null)}
  />`;
}

function NumberControl({ id, field, value, onChange }) {
  const slide = ({ target }) => onChange(rounded(field, target.valueAsNumber));
  return html`<${NumberInput} id=${id} placeholder="not known" value=${value} onChange=${onChange} />
    <input
      type="range" aria-labelledby=${`${id}-name`} class=${classes(value === null && "unset")}
      min=${rounded(field, field.minimum)} max=${rounded(field, field.maximum)} step=${field.step}
      value=${value ?? field.median} onInput=${slide}
    />`;
}

/** A box that suggests the commonest of the values that hold what has been typed. */
export function Suggesting({ id, values, text, ...events }) {
  const wanted = text.trim().toLowerCase();
  const found = values.filter((each) => each.toLowerCase().includes(wanted)).slice(0, MOST_OPTIONS);
  return html`<input id=${id} list=${`${id}-values`} autocomplete="off" value=${text} ...${events} />
    <datalist id=${`${id}-values`}>${found.map((each) => html`<option key=${each} value=${each} />`)}</datalist>`;
}

function TextControl({ id, value, onChange }) {
  return html`<textarea
    id=${id} rows="2" placeholder="not known" value=${value ?? ""} onInput=${({ target }) => onChange(target.value || null)}
  />`;
}

function VectorControl({ id, value, onChange }) {
  const [typed, setTyped] = useState(null);
  const numbersIn = (text) => (text.match(/[^\s,;[\]]+/g) ?? []).map(Number);
  const unread = typed !== null && !numbersIn(typed).every(Number.isFinite);
  function type({ target }) {
    const numbers = numbersIn(target.value);
    setTyped(target.value);
    onChange(numbers.every(Number.isFinite) ? numbers : null);
  }
  return html`<textarea
      id=${id} rows="2" placeholder="not known, or numbers: 0.1, 0.4, …" aria-invalid=${unread}
      value=${typed ?? value?.join(", ") ?? ""} onInput=${type} onBlur=${() => setTyped(null)}
    />
    ${unread && html`<small>Only numbers, with commas between. Until then it is not known.</small>`}`;
}

function CategoryControl({ id, field, value, onChange }) {
  if (isTyped(field)) {
    return html`<${Suggesting}
      id=${id} values=${field.values} text=${value ?? ""} placeholder="not known"
      onInput=${({ target }) => onChange(target.value || null)}
    />`;
  }
  const values = d3.sort(d3.union(field.values, value === null ? [] : [value]), byName);
  return html`<select id=${id} value=${value ?? ""} onChange=${({ target }) => onChange(target.value || null)}>
    <option value="">not known</option>
    ${values.map((each) => html`<option key=${each} value=${each}>${each}</option>`)}
  </select>`;
}

export function ListControl({ id, field, value, onChange }) {
  const held = value ?? [];
  const [text, setText] = useState("");
  const others = field.values.filter((each) => !held.includes(each));
  function add({ target }) {
    if (target.value.trim() && !held.includes(target.value)) onChange([...held, target.value]);
    target.value = "";
    setText("");
  }
  const adder = isTyped(field)
    ? html`<${Suggesting}
        id=${id} values=${others} text=${text} placeholder="add…" onChange=${add}
        onInput=${({ target }) => setText(target.value)}
      />`
    : html`<select id=${id} value="" onChange=${add}>
        <option value="">add…</option>
        ${others.sort(byName).map((each) => html`<option key=${each} value=${each}>${each}</option>`)}
      </select>`;
  return html`${adder}<${Removable} things=${held} name=${String} onChange=${onChange} />`;
}

const timesShown = (item) => `${nameOf(item)}, ${plural(item.times, "time")}`;

const Items = ({ title, items, name, onChange }) =>
  items.length > 0 &&
  html`<div class="field wide">
    <span class="name">${title}</span>
    <${Removable} things=${items} name=${name} onChange=${onChange} />
  </div>`;

function Recipe({ value, onChange }) {
  const id = useId();
  const choose = ({ target }) => onChange(target.value === "for-you" ? null : target.value);
  return html`<div class="field recipe">
    <label for=${id}>Recipe</label>
    <select id=${id} value=${value ?? "for-you"} onChange=${choose}>
      ${Object.entries(RECIPES).map(([name, title]) => html`<option value=${name}>${title}</option>`)}
    </select>
  </div>`;
}

/** The candidates of the recipe `rerank`, each with the score that a search engine gave it. */
function SearchResults({ items, onChange }) {
  const rescored = (item, relevance) => items.map((each) => (each === item ? { ...item, relevance } : each));
  return html`<div class="field">
    <small>Add search results from the search above the list, and give each its relevance.</small>
    ${items.map(
      (item) =>
        html`<button type="button" class="chip" aria-label=${`Remove ${nameOf(item)}`} onClick=${() => onChange(items.filter((each) => each !== item))}>
            ${nameOf(item)} ×
          </button>
          <${NumberInput} aria-label=${`Relevance of ${nameOf(item)}`} value=${item.relevance} onChange=${(score) => onChange(rescored(item, score ?? 0))} />`,
    )}
  </div>`;
}

const History = ({ stored, items, onChange }) =>
  html`<div class="field apart">
    <span class="name">History</span>
    ${items.length === 0 && html`<small>${stored ? "Only what is stored." : "None: this user is new."} Add an item from the search or its explanation.</small>`}
    <${Removable} things=${items} name=${nameOf} onChange=${onChange} />
  </div>`;

export const Removable = ({ things, name, onChange }) =>
  things.length > 0 &&
  html`<div class="chips">
    ${things.map(
      (thing) =>
        html`<button
          type="button" class="chip" aria-label=${`Remove ${name(thing)}`}
          onClick=${() => onChange(things.filter((other) => other !== thing))}
        >${name(thing)} ×</button>`,
    )}
  </div>`;

function Popularity({ value, byRecipe, onChange }) {
  const id = useId();
  return html`<div class="field">
    <label for=${id}>Weight of popularity</label>
    <output for=${id}>${value === null && byRecipe ? "by recipe" : (value ?? 1).toFixed(1)}</output>
    <input
      id=${id} type="range" min="0" max="1" step="0.1" value=${value ?? 1} class=${classes(value === null && byRecipe && "unset")}
      onInput=${({ target }) => onChange(target.valueAsNumber)}
    />
  </div>`;
}

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
