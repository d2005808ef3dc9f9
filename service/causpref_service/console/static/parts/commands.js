// Shell commands on the page. Each names the server's home, or it would act on another.
import { asWord, get, keyTurn } from "../api.js";
import { useResource } from "../resource.js";
import { html } from "../ui.js";

const homes = new Map(); // by the turn of the key: the home never changes, but only the admin key may read it

async function readHome(signal) {
  const turn = keyTurn();
  if (!homes.has(turn)) homes.set(turn, (await get("models", signal)).home);
  return homes.get(turn);
}

export function Command({ children: words }) {
  const { data, error } = useResource(readHome, []);
  const home = data ? asWord(data) : error?.code === "read_only" ? null : "SERVER_HOME";
  return html`<code>${words}${home && ` --home ${home}`}</code>`;
}

/** A message from the server, in which backticks mark code. */
export const Message = ({ text }) =>
  text.split(/`([^`]+)`/).map((part, at) => {
    if (at % 2 === 0) return part;
    return part.startsWith("causpref ") ? html`<${Command}>${part}<//>` : html`<code>${part}</code>`;
  });
