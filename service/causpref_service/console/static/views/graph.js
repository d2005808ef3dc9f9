// The live model's graph, with the chosen item's paths highlighted.
import { Diagram, EdgeName, Legend } from "../parts/diagram.js";
import { edgeId, explainedPaths } from "../parts/paths.js";
import { Empty, Heading } from "../parts/states.js";
import { html, useState } from "../ui.js";
import { featureOf, nameOf, percent, plural, strength, wording } from "../words.js";

export function GraphView({ model, trial }) {
  const { graph } = model.data;
  const explanation = trial.why.data;
  const [highlighting, setHighlighting] = useState(true);
  const [pinned, pin] = useState(null);
  const paths = explanation && explainedPaths(model.data, explanation);
  const highlighted = highlighting && paths?.tones.size > 0 ? paths : null;
  const pinnedEdges = graph.edges.filter((edge) => edge.source === pinned || edge.target === pinned);
  return html`<${Heading} title="The graph is the model">
      A user feature moves a score only along these edges. Point at a feature, or choose it, to pick out its edges.
    <//>
    <div class="split">
      <section class="card" aria-label="The graph">
        <header>
          <h2>Version ${graph.model_version}</h2>
          ${
            paths?.tones.size > 0 &&
            html`<label class="check">
            <input type="checkbox" checked=${highlighting} onChange=${() => setHighlighting(!highlighting)} />
            Highlight the ${paths.title} of ${nameOf(explanation)}
          </label>`
          }
        </header>
        ${
          graph.edges.length === 0
            ? html`<${Empty} title="This model has no edges">
              Training found no user feature that changes what people choose, so general appeal and history decide.
            <//>`
            : html`<${Diagram} graph=${graph} tones=${highlighted?.tones} notes=${highlighted?.notes} pinned=${pinned} onPin=${pin} />`
        }
        <${Unused} nodes=${graph.nodes.filter((node) => !node.used)} />
        ${graph.edges.length > 0 && html`<${Legend} entries=${legendOf(graph, highlighted)} />`}
      </section>
      <section class="card" aria-labelledby="edges-title">
        <header>
          <h2 id="edges-title">
            ${pinnedEdges.length ? `Edges of ${featureOf(pinned)}` : plural(graph.edges.length, "edge")}
          </h2>
          ${pinnedEdges.length > 0 && html`<button class="quiet" onClick=${() => pin(null)}>Show all</button>`}
        </header>
        ${graph.edges.length > 0 && html`<${EdgeTable} edges=${pinnedEdges.length ? pinnedEdges : graph.edges} />`}
        <${Glossary} graph=${graph} />
      </section>
    </div>`;
}

function legendOf(graph, highlighted) {
  const entries = [["thick", "wider: stronger"]];
  if (graph.edges.some((edge) => edge.support !== null)) entries.push(["pale", "paler: less support"]);
  if (graph.edges.some((edge) => !edge.stable))
    entries.push([highlighted ? "dashed" : "unstable", "dashed: unstable"]);
  for (const [relation, { legend }] of wording.relations) {
    if (graph.edges.some((edge) => edge.relation === relation)) entries.push([relation, `${relation}: ${legend}`]);
  }
  return highlighted
    ? [...entries, ["raises", "from a parent that raises this item"], ["lowers", "that lowers it"]]
    : entries;
}

function Unused({ nodes }) {
  if (nodes.length === 0) return null;
  const side = (name, title) => {
    const some = nodes.filter((node) => node.side === name);
    return html`<div>
      ${some.length > 0 && html`<h3>${title}</h3>`}
      <div class="chips">${some.map((node) => html`<span class="chip unused">${featureOf(node.id)}</span>`)}</div>
    </div>`;
  };
  return html`<div class="unjoined">
    ${side("user", "Unused user features")}${side("item", "Item features with no edge")}
  </div>`;
}

function EdgeTable({ edges }) {
  return html`<div class="scroll" tabindex="0" role="region" aria-label="Edges">
    <table class="list">
      <thead>
        <tr><th>Edge</th><th class="figure">Strength</th><th class="figure">Support</th></tr>
      </thead>
      <tbody>
        ${d3
          .sort(edges, (edge) => -edge.strength)
          .map(
            (edge) =>
              html`<tr key=${edgeId(edge)}>
              <td><${EdgeName} edge=${edge} /> ${!edge.stable && html`<span class="tag warn">unstable</span>`}</td>
              <td class="figure">${strength(edge.strength)}</td>
              <td class="figure">${percent(edge.support)}</td>
            </tr>`,
          )}
      </tbody>
    </table>
  </div>`;
}

const Glossary = ({ graph }) =>
  html`<div class="footnote">
    <p><strong>Support</strong> is the share of resamples of the training users that found the edge.</p>
    ${
      graph.environment !== null &&
      html`<p>
      An <strong>unstable</strong> edge's effect differs with ${graph.environment}. It applies only to a user
      whose ${graph.environment} is known.
    </p>`
    }
    ${
      graph.nodes.some((node) => node.id === "item.taste") &&
      html`<p><strong>taste</strong> is learned from who chose what: it holds what the named item features miss.</p>`
    }
    ${
      graph.nodes.some((node) => node.id === "user.left_blank") &&
      html`<p><strong>fields left blank</strong> stands for which features a user did not give.</p>`
    }
    <p>Edges run from user to item by assumption, and a hidden common cause remains possible.</p>
  </div>`;
