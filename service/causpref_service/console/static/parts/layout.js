// Where a graph's nodes and edges go: dagre orders the two columns, and d3 shapes the curves.
import { Graph, layout } from "../vendor/dagre.js";
import { isEffect } from "./paths.js";

export const NARROW = 520;
const ARROW = 7;
const APART = 7; // each of two edges between the same nodes lies this far from their middle
const curve = d3.line().curve(d3.curveBumpX);

/** Each side's joined nodes, top to bottom, in an order with few crossings. */
export function columnsOf({ nodes, edges }) {
  const joined = nodes.filter((node) => node.used);
  const keys = new Map(joined.map((node, index) => [node.id, `n${index}`])); // dagre keeps ids in plain objects
  const sketch = new Graph().setGraph({ rankdir: "LR" });
  for (const key of keys.values()) sketch.setNode(key, { width: 1, height: 1 });
  const across = edges.filter((edge) => edge.source.startsWith("user.") && edge.target.startsWith("item."));
  for (const edge of across) sketch.setEdge(keys.get(edge.source), keys.get(edge.target), {});
  if (joined.length) layout(sketch);
  const ordered = d3.sort(
    joined,
    (node) => sketch.nodeEdges(keys.get(node.id)).length === 0,
    (node) => sketch.node(keys.get(node.id)).y,
  );
  return ["user", "item"].map((side) => ordered.filter((node) => node.side === side));
}

/** Boxes for the nodes and curves for the edges, at this width and with rows this far apart. */
export function layOut(columns, edges, width, row) {
  const bow = edges.some((edge) => edge.source.startsWith("item.")) ? Math.min(64, width * 0.1) : 0;
  const boxWidth = Math.min(200, (width - bow) * (width < NARROW ? 0.4 : 0.37));
  const height = row * d3.max(columns, (column) => column.length);
  const boxes = new Map();
  columns.forEach((column, side) => {
    const y = d3.scalePoint(d3.range(column.length), [0, height]).padding(0.5);
    const left = side === 0 ? 0 : width - bow - boxWidth;
    column.forEach((node, at) => boxes.set(node.id, { node, left, right: left + boxWidth, y: y(at) }));
  });
  function link(edge) {
    const paired = edges.some(
      (other) => other !== edge && other.source === edge.source && other.target === edge.target,
    );
    const shift = paired ? (isEffect(edge) ? -APART : APART) : 0;
    const [source, target] = [edge.source, edge.target].map((id) => ({
      ...boxes.get(id),
      y: boxes.get(id).y + shift,
    }));
    return linkBetween(source, target, bow, height);
  }
  return { height, bow, boxWidth, boxes: [...boxes.values()], link };
}

function linkBetween(source, target, bow, height) {
  const head = (tip, base) => (wing) => `M${tip},${target.y}L${base},${target.y - wing}V${target.y + wing}Z`;
  if (source.node.side !== target.node.side) {
    const [x0, x1] = [source.right, target.left - ARROW];
    const clear = source.y <= target.y ? [-9, 18] : [18, -9]; // on the side that the curve leaves free
    if (source.y === target.y) clear[1] = clear[0];
    const labelAt = { source: [x0 + 44, source.y + clear[0]], target: [x1 - 44, target.y + clear[1]] };
    return {
      line: curve([
        [x0, source.y],
        [x1, target.y],
      ]),
      head: head(target.left, x1),
      labelAt,
      middle: [(x0 + x1) / 2, (source.y + target.y) / 2],
    };
  }
  const side = source.right;
  const path = d3.path();
  const reach = side + bow * (0.6 + (0.7 * Math.abs(target.y - source.y)) / height);
  path.moveTo(side, source.y);
  path.bezierCurveTo(reach, source.y, reach, target.y, side + ARROW, target.y);
  return { line: path.toString(), head: head(side, side + ARROW) };
}
