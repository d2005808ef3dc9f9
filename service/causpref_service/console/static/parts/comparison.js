// The edges gained and lost between two versions.
import { get } from "../api.js";
import { useResource } from "../resource.js";
import { html, useState } from "../ui.js";
import { strength } from "../words.js";
import { Diagram, EdgeName, Legend } from "./diagram.js";
import { edgeId } from "./paths.js";
import { Empty, Loaded } from "./states.js";

const TONES = { gained: "raises", lost: "lowers", "now stable": "changed", "now unstable": "changed" };
const TAGS = { raises: "tag good", lowers: "tag bad", changed: "tag warn" };

/** `versions` are newest first, and the newest two are compared until others are chosen. */
export function Comparison({ versions }) {
  const [chosen, choose] = useState({});
  const [from, to] = [
    [chosen.from, versions[1]],
    [chosen.to, versions[0]],
  ].map(([wanted, usual]) => (versions.includes(wanted) ? wanted : usual));
  const select = (end, label, value) =>
    html`<label>
      ${label}
      <select value=${value} onChange=${({ target }) => choose({ from, to, [end]: target.value })}>
        ${versions.map((version) => html`<option key=${version} value=${version}>${version}</option>`)}
      </select>
    </label>`;
  return html`<section class="card" aria-labelledby="comparison-title">
    <header>
      <h2 id="comparison-title">Edges gained and lost</h2>
      ${versions.length > 1 && html`${select("from", "From", from)}${select("to", "to", to)}`}
    </header>
    ${
      versions.length > 1
        ? html`<${Changes} key=${`${from} ${to}`} from=${from} to=${to} />`
        : html`<${Empty} title="Nothing to compare yet">A second version will show here how the graph changed.<//>`
    }
  </section>`;
}

function Changes({ from, to }) {
  const graphs = useResource(
    (signal) =>
      Promise.all([from, to].map((version) => get(`models/${encodeURIComponent(version)}/graph`, signal))),
    [],
  );
  return html`<${Loaded} resource=${graphs} what="the two graphs">
    ${([before, after]) => html`<${Difference} ...${difference(before, after)} />`}
  <//>`;
}

function Difference({ graph, changes }) {
  const kept = graph.edges.length - changes.length;
  const tones = new Map(changes.map(({ edge, change }) => [edgeId(edge), TONES[change]]));
  const tally = d3
    .rollups(
      changes,
      (some) => some.length,
      ({ change }) => change,
    )
    .map(([change, n]) => `${n} ${change}`);
  return html`<p class="summary">${changes.length ? tally.join(", ") : "None gained, none lost"}, ${kept} kept.</p>
    ${graph.edges.length > 0 && html`<${Diagram} compact graph=${graph} tones=${tones} />`}
    <ul class="changes">
      ${changes.map(
        ({ edge, change }) =>
          html`<li key=${edgeId(edge)}>
            <span class=${TAGS[TONES[change]]}>${change}</span>
            <span><${EdgeName} edge=${edge} /> <span class="faint">${strength(edge.strength)}</span></span>
          </li>`,
      )}
    </ul>
    ${
      changes.length > 0 &&
      html`<${Legend} entries=${[
        ["raises", "gained"],
        ["lowers", "lost"],
        ["pale", "kept"],
      ]} />`
    }`;
}

/** Both graphs as one, and what became of each edge that changed. */
function difference(before, after) {
  const [earlier, later] = [before, after].map(
    (graph) => new Map(graph.edges.map((edge) => [edgeId(edge), edge])),
  );
  const edges = [...new Map([...earlier, ...later]).values()];
  const nodes = new Map(
    [...before.nodes, ...after.nodes].filter((node) => node.used).map((node) => [node.id, node]),
  );
  function changeOf(edge) {
    const was = earlier.get(edgeId(edge));
    if (!was) return "gained";
    if (!later.has(edgeId(edge))) return "lost";
    return was.stable === edge.stable ? null : edge.stable ? "now stable" : "now unstable";
  }
  const changes = edges.map((edge) => ({ edge, change: changeOf(edge) })).filter(({ change }) => change);
  return {
    graph: { nodes: [...nodes.values()], edges },
    changes: d3.sort(
      changes,
      ({ change }) => change,
      ({ edge }) => -edge.strength,
    ),
  };
}
