// The frame around the views, and what they share: the live model and the user being tried.
import { viewInAddress } from "./address.js";
import { get, hasKey, setKey } from "./api.js";
import { keepFocus } from "./focus.js";
import { Guarded, KeyContext, Loaded, Overdue, useOverdue } from "./parts/states.js";
import { useResource } from "./resource.js";
import { useTrial } from "./trial.js";
import { html, render, useEffect, useLayoutEffect, useRef, useState } from "./ui.js";
import { DriftView } from "./views/drift.js";
import { GraphView } from "./views/graph.js";
import { ModelsView } from "./views/models.js";
import { PlacementsView, useEdits } from "./views/placements.js";
import { ResultsView } from "./views/results.js";
import { TryView } from "./views/try.js";
import { learnWording } from "./words.js";

const VIEWS = new Map([
  ["try", { title: "Try a user", View: TryView, needsModel: true }],
  ["graph", { title: "Graph", View: GraphView, needsModel: true }],
  ["placements", { title: "Placements", View: PlacementsView }],
  ["models", { title: "Models", View: ModelsView }],
  ["results", { title: "Results", View: ResultsView }],
  ["drift", { title: "Drift", View: DriftView }],
]);
const FOLLOW_MS = 5000;

/** Forgetting the key starts the console afresh, so that nothing read with that key stays in the page. */
function Session() {
  const [sessions, setSessions] = useState(0);
  function forget() {
    setKey("");
    history.replaceState(null, "", `#${viewInAddress()}`);
    setSessions(sessions + 1);
  }
  return html`<${Console} key=${sessions} forget=${forget} />`;
}

function Console({ forget }) {
  const [keysGiven, setKeysGiven] = useState(0);
  function changeKey(key) {
    setKey(key);
    setKeysGiven(keysGiven + 1);
  }
  const name = useViewName();
  const { View, needsModel } = VIEWS.get(name);
  const model = useLiveModel();
  const trial = useTrial(model.data, needsModel);
  const edits = useEdits();
  const view = () => html`<${View} model=${model} trial=${trial} edits=${edits} />`;
  return html`<${KeyContext.Provider} value=${changeKey}>
    <${Header} current=${name} model=${model} forget=${forget} />
    <main>
      <${Overdue} />
      <${Guarded} key=${`${name} ${keysGiven}`}>
        ${needsModel ? html`<${Loaded} resource=${model} what="the model">${view}<//>` : view()}
      <//>
    </main>
  <//>`;
}

function Header({ current, model, forget }) {
  return html`<header class="top">
    <a class="brand" href="#try"><img src="static/icon.svg" alt="" width="26" height="26" />CausPref</a>
    <nav aria-label="Views">
      ${[...VIEWS].map(
        ([name, { title }]) =>
          html`<a href=${`#${name}`} aria-current=${name === current ? "page" : null}>${title}</a>`,
      )}
    </nav>
    <div class="aside">
      <${Status} model=${model} />
      ${hasKey() && html`<button class="quiet" onClick=${forget}>Forget key</button>`}
      <a href="docs">API</a>
    </div>
  </header>`;
}

function Status({ model: { data, error } }) {
  const isSlow = useOverdue();
  if (error?.wantsKey) return null;
  if (error?.noModel) return html`<span class="tag warn">No model is live</span>`;
  if (error) return html`<span class="tag bad">${error.code ? "The server is failing" : "No answer from the server"}</span>`;
  if (isSlow) return html`<span class="tag warn">Waiting for the server</span>`;
  return data && html`<span class="tag good">Serving version ${data.graph.model_version}</span>`;
}

function useViewName() {
  const read = () => (VIEWS.has(viewInAddress()) ? viewInAddress() : "try");
  const [name, setName] = useState(read);
  useLayoutEffect(() => {
    const follow = () => (setName(read()), scrollTo(0, 0));
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  useEffect(() => void (document.title = `${VIEWS.get(name).title} · CausPref`), [name]);
  return name;
}

/** The graph is polled, since it is small; the schema is fetched only when the version changes. */
function useLiveModel() {
  const known = useRef(null);
  async function load(signal) {
    const graph = await get("graph", signal);
    learnWording(graph.wording);
    const current = (part) => known.current?.[part].model_version === graph.model_version;
    if (!current("graph") || !current("schema"))
      known.current = { graph, schema: await get("schema", signal) };
    return known.current;
  }
  return useResource(load, [], { every: FOLLOW_MS });
}

const root = document.getElementById("console");
root.replaceChildren();
keepFocus(root);
render(html`<${Session} />`, root);
