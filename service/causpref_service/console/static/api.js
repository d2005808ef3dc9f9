// The public API, and nothing else. Paths are relative, so the console works under a proxy's prefix.

const KEY = "causpref.key";
const PATIENCE_MS = 130_000; // a little longer than the server gives its slowest route
const OVERDUE_MS = 5000;

let keysGiven = 0;
let key = stored(() => sessionStorage.getItem(KEY)) ?? "";

export const hasKey = () => key !== "";

/** Changes with the key, since what was refused under one key must be asked again under the next. */
export const keyTurn = () => keysGiven;

export function setKey(given) {
  keysGiven += 1;
  key = given.trim();
  stored(() => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY)));
}

export class ApiError extends Error {
  constructor(status, problem) {
    super(problem?.detail ?? `The server answered with status ${status}. Try again shortly.`);
    Object.assign(this, { status, code: problem?.code, field: problem?.field });
  }

  get wantsKey() {
    return this.status === 401 || this.field === "X-API-Key";
  }

  /** The same request may succeed later. */
  get passing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }

  get noModel() {
    return this.message.startsWith("No model is live.");
  }
}

/** The calls that the server has left unanswered for a while. It fires "change". */
export const overdue = Object.assign(new EventTarget(), { calls: new Set() });

export const get = (path, signal) => call(path, { signal });
export const post = (path, body = {}, signal) =>
  call(path, { method: "POST", body: JSON.stringify(body), signal });
export const put = (path, body) => call(path, { method: "PUT", body: JSON.stringify(body) });
export const remove = (path) => call(path, { method: "DELETE" });

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
export const asWord = (text) => (/^[\w./-]+$/.test(text) ? text : quoted(text));

/** A shell command for the same request. It names the key's variable, never the key. */
export function asCurl(path, body) {
  const keyHeader = hasKey() ? ' -H "X-API-Key: $CAUSPREF_API_KEY"' : "";
  const url = new URL(path, document.baseURI).href;
  return `curl -s ${quoted(url)} -H 'Content-Type: application/json'${keyHeader} -d ${quoted(JSON.stringify(body))}`;
}

async function call(path, request) {
  const changed = () => overdue.dispatchEvent(new Event("change"));
  const timer = setTimeout(() => overdue.calls.add(request) && changed(), OVERDUE_MS);
  try {
    return await send(path, request);
  } finally {
    clearTimeout(timer);
    if (overdue.calls.delete(request)) changed();
  }
}

async function send(path, { signal, ...request }) {
  const signals = AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean));
  const reply = await fetch(path, { ...request, headers: headers(), signal: signals }).catch(() => {
    throw new ApiError(0, { detail: "The server does not answer. Check that it is still running." });
  });
  if (reply.status === 204) return null;
  const content = await reply.json().catch(() => null);
  if (!reply.ok || content === null) throw new ApiError(reply.status, content);
  return content;
}

function headers() {
  const id = `trial-${Math.random().toString(16).slice(2)}`; // a trial counts towards neither drift nor results
  const sent = { "Content-Type": "application/json", "X-Request-ID": id };
  if (key) sent["X-API-Key"] = String.fromCharCode(...new TextEncoder().encode(key)); // a header is bytes
  return sent;
}

/** A browser may forbid storage; the key then lasts until the page is left. */
function stored(access) {
  try {
    return access();
  } catch {
    return null;
  }
}
