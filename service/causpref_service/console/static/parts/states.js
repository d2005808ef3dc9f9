// What stands in for content that is loading, absent, locked or broken.
import { hasKey, overdue } from "../api.js";
import {
  createContext,
  html,
  useContext,
  useEffect,
  useErrorBoundary,
  useId,
  useLayoutEffect,
  useRef,
  useState,
} from "../ui.js";
import { Command, Message } from "./commands.js";

export const KeyContext = createContext(null);

/** `children` is a function of the data. Data that could not be renewed stays, under the error. */
export function Loaded({ resource, what, children }) {
  const { data, error, busy, reload } = resource;
  if (error?.wantsKey && !busy) return html`<${KeyForm} error=${error} />`;
  if (error?.code === "read_only")
    return html`<${Empty} title="This server has no registry"><${Message} text=${error.message} /><//>`;
  if (error?.noModel && data === undefined) return html`<${NoModel} />`;
  if (data === undefined && (!error || busy)) return html`<${Loading} what=${what} />`;
  const title = data === undefined ? `Cannot show ${what}` : "What is shown may be out of date";
  return html`${error && !busy && html`<${Failure} title=${title} error=${error} retry=${reload} />`}
  ${data !== undefined && children(data)}`;
}

/** A fault in one view leaves the others, and says so instead of going blank. */
export function Guarded({ children }) {
  const [error, retry] = useErrorBoundary(console.error);
  return error ? html`<${Failure} title="This view has a fault" error=${error} retry=${retry} />` : children;
}

export const Loading = ({ what }) => html`<p class="state loading" role="status">Loading ${what}…</p>`;

export const Empty = ({ title, children }) =>
  html`<div class="state"><h3>${title}</h3><p>${children}</p></div>`;

const NoModel = () =>
  html`<section class="card">
    <${Empty} title="No model is live yet">
      Train one on your tables with <${Command}>causpref train DATA<//>, or start a job or promote a version${" "}
      under <a href="#models">Models</a>. This page follows by itself.
    <//>
  </section>`;

/** Whether the server has left a call unanswered for a while. */
export function useOverdue() {
  const [waiting, setWaiting] = useState(false);
  useEffect(() => {
    const follow = () => setWaiting(overdue.calls.size > 0);
    overdue.addEventListener("change", follow);
    return () => overdue.removeEventListener("change", follow);
  }, []);
  return waiting;
}

export function Overdue() {
  const waiting = useOverdue();
  const text = "The server is slow to answer: it may be busy or stuck. Still waiting.";
  return html`<div class="overdue" role="status">${waiting && html`<p class="notice warn">${text}</p>`}</div>`;
}

export const Failure = ({ title, error, retry, dismiss }) =>
  html`<div class="notice bad" role="alert">
    <p><strong>${title}.</strong> <${Message} text=${error.message} /></p>
    ${retry && html`<button onClick=${retry}>Try again</button>`}
    ${dismiss && html`<button class="quiet" onClick=${dismiss}>Dismiss</button>`}
  </div>`;

export const Heading = ({ title, children }) =>
  html`<div class="heading"><h1>${title}</h1><p>${children}</p></div>`;

function KeyForm({ error }) {
  const changeKey = useContext(KeyContext);
  const input = useRef(null);
  const id = useId();
  useLayoutEffect(() => input.current.focus(), []);
  function submit(event) {
    event.preventDefault();
    changeKey(input.current.value);
  }
  const admin = error.status === 403;
  return html`<form class="card key" onSubmit=${submit}>
    <h2>${admin ? "This view needs the admin key" : "This server needs a key"}</h2>
    <p class="faint">
      The API key opens the first two views, and the admin key all of them. It is kept in this tab until you close it.
    </p>
    ${hasKey() && !admin && html`<p class="notice bad" role="alert">The server does not know that key.</p>`}
    <label for=${id}>Key</label>
    <div class="row">
      <input id=${id} ref=${input} type="password" autocomplete="off" required />
      <button class="primary">Open</button>
    </div>
  </form>`;
}
