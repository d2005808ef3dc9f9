// The part of the graph that an explanation went through.
import { measured, valueOf, wording } from "../words.js";

const MOST_PARENTS = 5; // with every parent highlighted, nothing would stand out

export const edgeId = (edge) => JSON.stringify([edge.source, edge.target, edge.relation]);
export const isEffect = (edge) => edge.relation === "effect";

/** `tones` says of each edge on a path whether its parent raises or lowers; `notes` holds the nodes' values. */
export function explainedPaths({ graph, schema }, { parents, query }) {
  const known = schema.user_features.find((feature) => feature.name === graph.environment)?.values ?? [];
  const inEnvironment = known.includes(query.features[graph.environment]);
  const edges = graph.edges.filter((edge) => edge.stable || inEnvironment);
  const tones = new Map();
  const notes = new Map();
  const causes = parents.filter((parent) => parent.kind === "feature" && parent.contribution !== 0);
  for (const parent of d3.sort(causes, (cause) => Math.abs(cause.contribution)).slice(-MOST_PARENTS)) {
    const source = `user.${parent.feature}`;
    const vias = parent.via.map((via) => atNode(via, source, edges));
    const ends = vias.map(({ id }) => id);
    const after = reached(edges.filter(isEffect), [source], "source", "target");
    const before = reached(edges.filter(isEffect), ends, "target", "source");
    const onPath = (edge) =>
      isEffect(edge)
        ? after.has(edge.source) && before.has(edge.target)
        : edge.source === source && ends.includes(edge.target); // a term's edge goes no further
    for (const edge of edges.filter(onPath)) {
      tones.set(edgeId(edge), parent.contribution > 0 ? "raises" : "lowers"); // the largest parent's stays
    }
    notes.set(source, valueOf(parent));
    for (const { id, note } of vias) notes.set(id, note);
  }
  return { tones, notes, title: causes.length > MOST_PARENTS ? "largest paths" : "paths" };
}

/** A via is a node of the graph, or else it is measured along an edge from the parent, and shown at its end. */
function atNode(via, source, edges) {
  const along = edges.find(
    (edge) => edge.source === source && wording.relations.get(edge.relation)?.via === via.feature,
  );
  const unvalued = via.feature === "taste" ? "learned from choices" : "";
  return { id: along?.target ?? `item.${via.feature}`, note: via.value === null ? unvalued : measured(via) };
}

/** The graph cut down to the edges that `keep` passes, and their ends. */
export function only(graph, keep) {
  const edges = graph.edges.filter(keep);
  const ends = new Set(edges.flatMap((edge) => [edge.source, edge.target]));
  return { edges, nodes: graph.nodes.filter((node) => ends.has(node.id)) };
}

function reached(edges, starts, from, to) {
  const found = new Set(starts);
  for (const node of found) for (const edge of edges) if (edge[from] === node) found.add(edge[to]);
  return found;
}
