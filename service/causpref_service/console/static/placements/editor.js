// The form for a placement: what always holds, and its dated rules.
import { NumberInput } from "../parts/form.js";
import { ItemPicker } from "../parts/lookup.js";
import { useLabels } from "../trial.js";
import { html, useState } from "../ui.js";
import { nameOf, RECIPES } from "../words.js";
import { Conditions, newCondition } from "./conditions.js";
import { Add, ColumnSelect, Remove, replaced, TimeInput, without } from "./controls.js";
import { milliseconds, ruleName, withField } from "./draft.js";

const EDITED_HERE = ["recipe", "k", "popularity", "explore", "reasons", "filter", "boost", "pin", "max_per"];

export function Editor({ draft, columns, onChange }) {
  const { defaults, rules } = draft;
  const setRules = (changed) => onChange({ ...draft, rules: changed });
  return html`<${Defaults} defaults=${defaults} columns=${columns} onChange=${(changed) => onChange({ ...draft, defaults: changed })} />
    ${rules.map(
      (rule, n) =>
        html`<${Rule}
          rule=${rule} name=${ruleName(rule, n)} columns=${columns}
          onChange=${(changed) => setRules(replaced(rules, n, changed))} onRemove=${() => setRules(without(rules, n))}
        />`,
    )}
    <div class="row layer">
      <button type="button" onClick=${() => setRules([...rules, {}])}>Add a rule</button>
      <small class="grow">A rule starts and ends by itself. Times are in your zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.</small>
    </div>`;
}

function Defaults({ defaults, columns, onChange }) {
  const set = (name) => (value) => onChange(withField(defaults, name, value));
  const number = (name, title, limits) =>
    html`<label>${title} <${NumberInput} placeholder="usual" ...${limits} value=${defaults[name]} onChange=${set(name)} /></label>`;
  const others = Object.keys(defaults).filter((name) => !EDITED_HERE.includes(name));
  const caps = defaults.max_per ?? [];
  return html`<section class="layer" aria-label="Always">
    <h3>Always</h3>
    <div class="row">
      <label>
        Recipe
        <select value=${defaults.recipe ?? ""} onChange=${({ target }) => set("recipe")(target.value)}>
          <option value="">The default</option>
          ${Object.entries(RECIPES).map(([name, title]) => html`<option value=${name}>${title}</option>`)}
        </select>
      </label>
      ${number("k", "Items", { min: 1, step: 1 })}
    </div>
    <div class="row">
      ${number("popularity", "Weight of popularity", { min: 0 })} ${number("explore", "Share for new items", { min: 0, max: 1 })}
      <label class="check">
        <input type="checkbox" checked=${defaults.reasons ?? false} onChange=${({ target }) => set("reasons")(target.checked || null)} />
        Give reasons
      </label>
    </div>
    <${Caps} caps=${caps} columns=${columns} onChange=${set("max_per")} />
    <${Steering} layer=${defaults} columns=${columns} onChange=${onChange}>
      <${Add} onClick=${() => set("max_per")([...caps, { column: columns[0].name, most: 2 }])}>Add a limit<//>
    <//>
    ${others.length > 0 && html`<small>Also set, and kept as they are: ${others.join(", ")}.</small>`}
  </section>`;
}

function Rule({ rule, name, columns, onChange, onRemove }) {
  const set = (field) => (value) => onChange(withField(rule, field, value));
  return html`<section class="layer" aria-label=${name}>
    <div class="row">
      <input
        type="text" class="grow rule-name" aria-label="Name of the rule" placeholder=${name} maxlength="100"
        value=${rule.name ?? ""} onInput=${({ target }) => set("name")(target.value)}
      />
      <${Standing} rule=${rule} />
      <${Remove} what=${name} onClick=${onRemove} />
    </div>
    <div class="row">
      <label>From <${TimeInput} value=${rule.from} onChange=${set("from")} /></label>
      <label>Until <${TimeInput} value=${rule.until} onChange=${set("until")} /></label>
    </div>
    <${Steering} layer=${rule} columns=${columns} onChange=${onChange} />
  </section>`;
}

function Standing({ rule }) {
  if ("until" in rule && milliseconds(rule.until) <= Date.now()) return html`<span class="tag">ended</span>`;
  if ("from" in rule && milliseconds(rule.from) > Date.now()) return html`<span class="tag active">scheduled</span>`;
  return html`<span class="tag good">in force</span>`;
}

/** The filter, boosts and pins, which the defaults and every rule may have. */
function Steering({ layer, columns, onChange, children }) {
  const { filter = [], boost = [], pin = [] } = layer;
  const [pinning, setPinning] = useState(false);
  const set = (name) => (value) => onChange(withField(layer, name, value));
  const firstCondition = () => [[newCondition(columns[0])]];
  function addPin({ item_id }) {
    const rank = d3.range(1, pin.length + 2).find((free) => !pin.some((each) => each.rank === free));
    if (!pin.some((each) => each.item_id === item_id)) set("pin")([...pin, { item_id, rank }]);
    setPinning(false);
  }
  return html`${
      filter.length > 0 &&
      html`<div class="steering" role="group" aria-label="Filter">
        <span class="name">Show only items where</span>
        <${Conditions} alternatives=${filter} columns=${columns} onChange=${set("filter")} />
      </div>`
    }
    ${boost.map(
      (each, n) =>
        html`<${Boost}
          boost=${each} columns=${columns} onRemove=${() => set("boost")(without(boost, n))}
          onChange=${(changed) => set("boost")(changed.filter.length ? replaced(boost, n, changed) : without(boost, n))}
        />`,
    )}
    <${Pins} pins=${pin} onChange=${set("pin")} />
    ${pinning && html`<${ItemPicker} label="Find an item to pin" verb="Pin" onPick=${addPin} />`}
    <div>
      ${filter.length === 0 && html`<${Add} onClick=${() => set("filter")(firstCondition())}>Add a filter<//>`}
      <${Add} onClick=${() => set("boost")([...boost, { filter: firstCondition(), by: 0.7 }])}>Add a boost<//>
      <${Add} onClick=${() => setPinning(!pinning)}>Pin an item<//>
      ${children}
    </div>`;
}

function Boost({ boost, columns, onChange, onRemove }) {
  const times = d3.format(",.2~r")(Math.exp(Math.min(Math.abs(boost.by), 20)));
  const meaning = boost.by < 0 ? `${times} times less likely` : `${times} times as likely`;
  return html`<div class="steering" role="group" aria-label="Boost">
    <div class="row">
      <label><span class="name">Boost by</span> <${NumberInput} value=${boost.by} onChange=${(by) => onChange({ ...boost, by })} /></label>
      <span class="faint grow">${boost.by !== null && `as if ${meaning}, for`} items where</span>
      <${Remove} what="the boost" onClick=${onRemove} />
    </div>
    <${Conditions} alternatives=${boost.filter} columns=${columns} onChange=${(filter) => onChange({ ...boost, filter })} />
  </div>`;
}

function Pins({ pins, onChange }) {
  const named = useLabels(pins.map((pin) => pin.item_id));
  return pins.map((pin, n) => {
    const name = nameOf(named(pin.item_id));
    return html`<div class="row steering">
      <span class="grow"><span class="name">Pin</span> ${name} ${name !== pin.item_id && html`<span class="faint">${pin.item_id}</span>`}</span>
      <label>at rank <${NumberInput} min="1" step="1" value=${pin.rank} onChange=${(rank) => onChange(replaced(pins, n, { ...pin, rank }))} /></label>
      <${Remove} what=${`the pin of ${name}`} onClick=${() => onChange(without(pins, n))} />
    </div>`;
  });
}

const Caps = ({ caps, columns, onChange }) =>
  caps.map((cap, n) => {
    const change = (changes) => onChange(replaced(caps, n, { ...cap, ...changes }));
    return html`<div class="row steering">
      <label><span class="name">At most</span> <${NumberInput} min="1" step="1" value=${cap.most} onChange=${(most) => change({ most })} /></label>
      <span class="faint">items of one</span>
      <${ColumnSelect} label="Column to limit" columns=${columns} value=${cap.column} onChange=${(column) => change({ column })} />
      <${Remove} what=${`the limit on ${cap.column}`} onClick=${() => onChange(without(caps, n))} />
    </div>`;
  });
