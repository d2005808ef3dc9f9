// Shell commands on the page. Each names the server's home, or it would act on another.
import { asWord, get } from "../api.js";
import { useResource } from "../resource.js";
import { html } from "../ui.js";

let home; // it never changes, and only the admin key may read it

export function Command({ children: words }) {
  const { data, error } = useResource(async (signal) => (home ??= (await get("models", signal)).home), []);
  const place = data ? asWord(data) : error?.code === "read_only" ? null : "SERVER_HOME";
  return html`<code>${words}${place && ` --home ${place}`}</code>`;
}

/** A message from the server, in which backticks mark code. */
export const Message = ({ text }) =>
  text.split(/`([^`]+)`/).map((part, at) => {
    if (at % 2 === 0) return part;
    return part.startsWith("causpref ") ? html`<${Command}>${part}<//>` : html`<code>${part}</code>`;
  });
