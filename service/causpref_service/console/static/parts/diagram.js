// A graph, drawn: buttons for the nodes over an SVG of the edges. Pointing at a node picks out its edges.
import { classes, html, useLayoutEffect, useMemo, useRef, useState } from "../ui.js";
import { featureOf, percent, strength, wording } from "../words.js";
import { columnsOf, layOut, NARROW } from "./layout.js";
import { edgeId, isEffect } from "./paths.js";

const NONE = new Map();
const signOf = (relation) => wording.relations.get(relation)?.sign;

/** `tones` colours some edges and fades the rest; `notes` adds a value to some nodes. */
export function Diagram({ graph, tones = NONE, notes = NONE, compact = false, pinned, onPin }) {
  const [frame, width] = useWidth();
  const [pointed, point] = useState(null);
  const columns = useMemo(() => columnsOf(graph), [JSON.stringify(graph.edges.map(edgeId))]);
  const rows = d3.max(columns, (column) => column.length);
  const lines = (width < NARROW ? 2 : 1) + (notes.size > 0); // that a node's name and value may take
  const row = Math.max(15 * lines + 17, compact ? 36 : Math.min(104, 440 / rows));
  const { height, bow, boxWidth, boxes, link } = layOut(columns, graph.edges, width, row);

  const focus = [pointed, pinned].find((id) => boxes.some((box) => box.node.id === id));
  const isHighlighted = (edge) =>
    focus ? edge.source === focus || edge.target === focus : !tones.size || tones.has(edgeId(edge));
  const highlighted = graph.edges.filter(isHighlighted);
  const ends = new Set(highlighted.flatMap((edge) => [edge.source, edge.target]));
  const thickness = d3.scaleLinear(
    [0, d3.max(graph.edges, (edge) => edge.strength) || 1],
    [1, compact || rows > 12 || width < NARROW ? 4 : 7],
  );
  const labelled = !compact && width > NARROW && (focus || rows <= 12) ? highlighted : [];

  const drawEdge = (edge) =>
    html`<${Edge} key=${edgeId(edge)} ...${{ edge, link: link(edge), tone: tones.get(edgeId(edge)) }}
      thickness=${thickness(edge.strength)} faded=${!isHighlighted(edge)} />`;
  const drawNode = ({ node, left, y }) =>
    html`<button
      key=${node.id} type="button" class=${classes("node", node.side, !ends.has(node.id) && "faded")}
      style=${{ left: `${left}px`, top: `${y}px`, width: `${boxWidth}px` }}
      title=${`${featureOf(node.id)} ${notes.get(node.id) ?? ""}`.trim()} aria-pressed=${onPin && pinned === node.id}
      tabindex=${onPin ? 0 : -1} onClick=${() => onPin?.(pinned === node.id ? null : node.id)}
      onMouseEnter=${() => point(node.id)} onMouseLeave=${() => point(null)}
    ><span class="words">${featureOf(node.id)} <span class="faint">${notes.get(node.id)}</span></span></button>`;

  return html`<div ref=${frame} class=${classes("diagram", compact && "compact")}>
    <div class="sides" style=${{ paddingRight: `${bow}px` }}>
      <span>User</span><span style=${{ width: `${boxWidth}px` }}>Item</span>
    </div>
    <div class="canvas" style=${{ height: `${height}px`, "--lines": String(lines) }}>
      ${
        width > 0 &&
        html`<svg width=${width} height=${height} aria-hidden="true">
          ${d3.sort(graph.edges, isHighlighted, (edge) => edge.strength).map(drawEdge)}
          ${labelled.map((edge) => html`<${Label} edge=${edge} link=${link(edge)} among=${focus ? highlighted : graph.edges} />`)}
        </svg>
        ${boxes.map(drawNode)}`
      }
    </div>
  </div>`;
}

const Edge = ({ edge, link, tone, thickness, faded }) =>
  html`<g
    class=${classes("edge", edge.relation, tone, !edge.stable && "unstable", faded && "faded")}
    style=${{ "--depth": faded ? 0.2 : 0.25 + 0.65 * (edge.support ?? 1) }}
  >
    <title>${featureOf(edge.source)} → ${featureOf(edge.target)}${isEffect(edge) ? "" : ` (${edge.relation})`}: ${figures(edge)}</title>
    <path class="line" d=${link.line} stroke-width=${thickness} />
    <path class="head" d=${link.head(3 + thickness / 2)} />
    ${!isEffect(edge) && html`<text class="sign" x=${link.middle[0]} y=${link.middle[1] + 4}>${signOf(edge.relation)}</text>`}
  </g>`;

/** At an end that none of the others shares. Anywhere else it could be taken for another's. */
function Label({ edge, link, among }) {
  const end = ["source", "target"].find((end) =>
    among.every((other) => other === edge || other[end] !== edge[end]),
  );
  if (!end || !link.labelAt) return null;
  const [x, y] = link.labelAt[end];
  return html`<text x=${x} y=${y}>${figures(edge)}</text>`;
}

const figures = (edge) =>
  strength(edge.strength) + (edge.support === null ? "" : ` · ${percent(edge.support)}`);

function useWidth() {
  const frame = useRef(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const element = frame.current;
    const watcher = new ResizeObserver(() => setWidth(element.clientWidth));
    watcher.observe(element);
    setWidth(element.clientWidth);
    return () => watcher.disconnect();
  }, []);
  return [frame, width];
}

/** `entries` are pairs of a line's classes and its meaning. */
export const Legend = ({ entries }) =>
  html`<ul class="legend">
    ${entries.map(([kind, meaning]) => html`<li>${signOf(kind) ? html`<b class="sign">${signOf(kind)}</b>` : html`<i class=${classes("swatch", kind)} />`}${meaning}</li>`)}
  </ul>`;

export function EdgeName({ edge }) {
  const end = (id) =>
    html`<span class=${id.startsWith("user.") ? "of-user" : "of-item"}>${featureOf(id)}</span>`;
  return html`${end(edge.source)} → ${end(edge.target)}${!isEffect(edge) && html` <span class="tag">${edge.relation}</span>`}`;
}
