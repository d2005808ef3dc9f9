// Asking before a change that every replica will follow.
import { useAction } from "../resource.js";
import { html, useId, useLayoutEffect, useRef, useState } from "../ui.js";
import { Failure } from "./states.js";

/**
 * `useAction`, with `ask({title, text, verb, change})`, which runs `change` once the user agrees.
 * `messages` holds the dialog and any failure, and belongs in the page.
 */
export function useConfirmedAction(resource, situation) {
  const [question, setQuestion] = useState(null);
  const { act, busy, error, dismiss } = useAction(resource, situation);
  function answer(yes) {
    if (yes) act(question.change);
    setQuestion(null);
  }
  const messages = html`${error && html`<${Failure} title="That did not work" error=${error} dismiss=${dismiss} />`}
  ${question && html`<${Confirm} ...${question} onAnswer=${answer} />`}`;
  return { act, busy, messages, ask: (about) => busy || setQuestion(about) };
}

function Confirm({ title, text, verb, onAnswer }) {
  const dialog = useRef(null);
  const id = useId();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const close = (answer) => () => dialog.current.close(answer);
  return html`<dialog ref=${dialog} aria-labelledby=${id} onClose=${() => onAnswer(dialog.current.returnValue === "yes")}>
    <h2 id=${id}>${title}</h2>
    <p>${text}</p>
    <div class="row end">
      <button onClick=${close("no")}>Cancel</button>
      <button class="primary" onClick=${close("yes")}>${verb}</button>
    </div>
  </dialog>`;
}
