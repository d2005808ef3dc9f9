// The inputs that the placement editor and its preview share.
import { html, useState } from "../ui.js";
import { HALF_A_TIME, milliseconds } from "./draft.js";

export const replaced = (list, index, value) => list.map((each, n) => (n === index ? value : each));
export const without = (list, index) => list.filter((_, n) => n !== index);

export const Remove = ({ what, onClick }) =>
  html`<button type="button" class="quiet remove" aria-label=${`Remove ${what}`} title=${`Remove ${what}`} onClick=${onClick}>×</button>`;

export const Add = ({ onClick, children }) =>
  html`<button type="button" class="quiet" onClick=${onClick}>${children}</button>`;

const inLocalZone = (date) => new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 16);

/** It shows the browser's zone, and gives a time in UTC, null or `HALF_A_TIME`. */
export function TimeInput({ value, onChange }) {
  const moment = value === undefined || value === null ? NaN : milliseconds(value);
  const local = Number.isNaN(moment) ? "" : inLocalZone(new Date(moment));
  const [typed, setTyped] = useState(null);
  function type({ target }) {
    setTyped(target.value);
    if (target.validity.badInput) onChange(HALF_A_TIME);
    else onChange(target.value ? new Date(target.value).toISOString().replace(".000", "") : null);
  }
  function leave(event) {
    if (event.target.validity.badInput || value === HALF_A_TIME) type(event); // a part fires no input event
    setTyped(null);
  }
  return html`<input type="datetime-local" max="9999-12-31T23:59" value=${typed ?? local} onInput=${type} onBlur=${leave} />`;
}

export const ColumnSelect = ({ label, columns, value, onChange }) =>
  html`<select aria-label=${label} value=${value} onChange=${({ target }) => onChange(target.value)}>
    ${[...new Set([...columns.map(({ name }) => name), value])].map(
      (name) => html`<option key=${name} value=${name}>${name}</option>`,
    )}
  </select>`;
