// The part of the graph that an explanation went through.
import { shown, valueOf } from "../words.js";

const MOST_PARENTS = 5; // with every parent lit, nothing would stand out

export const edgeId = (edge) => JSON.stringify([edge.source, edge.target]);

/** `tones` says of each edge on a path whether its parent raises or lowers; `notes` holds the nodes' values. */
export function litPaths({ graph, schema }, { parents, query }) {
  const known = schema.user_features.find((feature) => feature.name === graph.environment)?.values ?? [];
  const inEnvironment = known.includes(query.features[graph.environment]);
  const edges = graph.edges.filter((edge) => edge.stable || inEnvironment);
  const [tones, notes] = [new Map(), new Map()];
  const causes = parents.filter((parent) => parent.kind === "feature" && parent.contribution !== 0);
  for (const parent of d3.sort(causes, (cause) => Math.abs(cause.contribution)).slice(-MOST_PARENTS)) {
    const source = `user.${parent.feature}`;
    const after = reached(edges, [source], "source", "target");
    const before = reached(
      edges,
      parent.via.map((via) => `item.${via.feature}`),
      "target",
      "source",
    );
    for (const edge of edges.filter((edge) => after.has(edge.source) && before.has(edge.target))) {
      tones.set(edgeId(edge), parent.contribution > 0 ? "raises" : "lowers"); // the largest parent's stays
    }
    notes.set(source, valueOf(parent));
    for (const via of parent.via)
      notes.set(`item.${via.feature}`, via.value === null ? "" : shown(via.value));
  }
  return { tones, notes, title: causes.length > MOST_PARENTS ? "largest paths" : "paths" };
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
