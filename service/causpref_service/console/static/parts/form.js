// The form that /schema describes. An empty field is a value that is not known.
import { rounded } from "../trial.js";
import { classes, html, useId, useState } from "../ui.js";
import { nameOf } from "../words.js";

const CONTROLS = { number: NumberControl, category: CategoryControl, list: ListControl };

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
    <${History} items=${trial.history} onChange=${trial.setHistory} />
    <${Popularity} value=${trial.popularity} onChange=${trial.setPopularity} />
  </form>`;
}

function Field({ field, trial }) {
  const [id, Control] = [useId(), CONTROLS[field.type]];
  return html`<div class=${classes("field", field.type, !field.used && "unused")}>
    <label id=${`${id}-name`} for=${id} title=${field.name}>${field.name}</label>
    <${Control} id=${id} field=${field} value=${trial.valueOf(field)} onChange=${(value) => trial.set(field, value)} />
    ${field.environment && html`<small>The environment: it selects which edges apply.</small>`}
  </div>`;
}

function NumberControl({ id, field, value, onChange }) {
  const [typed, setTyped] = useState(null); // kept as typed, or "1.0" could never become "1.05"
  function type({ target }) {
    setTyped(target.value);
    onChange(Number.isFinite(target.valueAsNumber) ? target.valueAsNumber : null);
  }
  function slide({ target }) {
    setTyped(null);
    onChange(rounded(field, target.valueAsNumber));
  }
  return html`<input
      id=${id} type="number" step="any" placeholder="not known"
      value=${typed ?? value ?? ""} onInput=${type} onBlur=${() => setTyped(null)}
    />
    <input
      type="range" aria-labelledby=${`${id}-name`} class=${classes(value === null && "unset")}
      min=${rounded(field, field.minimum)} max=${rounded(field, field.maximum)} step=${field.step}
      value=${value ?? field.median} onInput=${slide}
    />`;
}

function CategoryControl({ id, field, value, onChange }) {
  const values = d3.sort(d3.union(field.values, value === null ? [] : [value]), byName);
  return html`<select id=${id} value=${value ?? ""} onChange=${({ target }) => onChange(target.value || null)}>
    <option value="">not known</option>
    ${values.map((each) => html`<option key=${each} value=${each}>${each}</option>`)}
  </select>`;
}

function ListControl({ id, field, value, onChange }) {
  const held = value ?? [];
  const others = field.values.filter((each) => !held.includes(each)).sort(byName);
  function add({ target }) {
    if (target.value) onChange([...held, target.value]);
    target.value = "";
  }
  return html`<select id=${id} value="" onChange=${add}>
      <option value="">add…</option>
      ${others.map((each) => html`<option key=${each} value=${each}>${each}</option>`)}
    </select>
    <${Removable} things=${held} name=${String} onChange=${onChange} />`;
}

const History = ({ items, onChange }) =>
  html`<div class="field apart">
    <span class="name">History</span>
    ${items.length === 0 && html`<small>None: this user is new. Add an item from its explanation.</small>`}
    <${Removable} things=${items} name=${nameOf} onChange=${onChange} />
  </div>`;

const Removable = ({ things, name, onChange }) =>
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

function Popularity({ value, onChange }) {
  const id = useId();
  return html`<div class="field">
    <label for=${id}>Weight of popularity</label>
    <output for=${id}>${value.toFixed(1)}</output>
    <input
      id=${id} type="range" min="0" max="1" step="0.1" value=${value}
      onInput=${({ target }) => onChange(target.valueAsNumber)}
    />
  </div>`;
}

const byName = new Intl.Collator(undefined, { numeric: true }).compare;
