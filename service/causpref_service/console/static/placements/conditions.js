// A filter, as rows that each hold a column, a test and its value.
import { ListControl, NumberInput, Suggesting } from "../parts/form.js";
import { html, useId } from "../ui.js";
import { Add, ColumnSelect, Remove, replaced, without } from "./controls.js";

const OPERATORS = { in: "is one of", not_in: "is none of", all: "has all of", eq: "is", gte: "is at least", lte: "is at most" };
const OFFERED = { number: ["lte", "gte", "eq"], list: ["in", "not_in", "all"], other: ["in", "not_in"] };
const operatorsOf = (column) => OFFERED[column.type] ?? OFFERED.other;
const takesMany = (operator) => ["in", "not_in", "all"].includes(operator);

export function newCondition(column) {
  const [operator] = operatorsOf(column);
  return { column: column.name, operator, value: takesMany(operator) ? [] : null };
}

/** `alternatives` is a list of lists of conditions. An item passes if all those of any one list hold. */
export function Conditions({ alternatives, columns, onChange }) {
  function change(index, conditions) {
    onChange(conditions.length ? replaced(alternatives, index, conditions) : without(alternatives, index));
  }
  return alternatives.map(
    (conditions, index) =>
      html`<div class="conditions">
        ${index > 0 && html`<small>or</small>`}
        ${conditions.map(
          (condition, n) =>
            html`<${Condition}
              condition=${condition} columns=${columns}
              onChange=${(changed) => change(index, replaced(conditions, n, changed))}
              onRemove=${() => change(index, without(conditions, n))}
            />`,
        )}
        <div>
          <${Add} onClick=${() => change(index, [...conditions, newCondition(columns[0])])}>And…<//>
          ${
            index === alternatives.length - 1 &&
            html`<${Add} onClick=${() => onChange([...alternatives, [newCondition(columns[0])]])}>Or…<//>`
          }
        </div>
      </div>`,
  );
}

function Condition({ condition, columns, onChange, onRemove }) {
  const { operator, value } = condition;
  const id = useId();
  const named = (name) => ({ values: [], name, ...columns.find((each) => each.name === name) });
  const column = named(condition.column);
  const setValue = (changed) => onChange({ ...condition, value: changed });
  function setOperator({ target }) {
    const values = [value ?? []].flat();
    onChange({ ...condition, operator: target.value, value: takesMany(target.value) ? values : (values[0] ?? null) });
  }
  let input = html`<${Suggesting} id=${id} values=${column.values} text=${String(value ?? "")} onInput=${({ target }) => setValue(target.value)} />`;
  if (takesMany(operator)) input = html`<${ListControl} id=${id} field=${{ ...column, matched: true }} value=${value} onChange=${setValue} />`;
  else if (column.type === "number") input = html`<${NumberInput} id=${id} value=${value} onChange=${setValue} />`;
  return html`<div class="row condition">
    <${ColumnSelect} label="Column" columns=${columns} value=${column.name} onChange=${(name) => onChange(newCondition(named(name)))} />
    <select aria-label="Test" value=${operator} onChange=${setOperator}>
      ${[...new Set([...operatorsOf(column), operator])].map((each) => html`<option key=${each} value=${each}>${OPERATORS[each]}</option>`)}
    </select>
    <label class="unseen" for=${id}>Value of ${column.name}</label>
    ${input}
    <${Remove} what=${`the condition on ${column.name}`} onClick=${onRemove} />
  </div>`;
}
