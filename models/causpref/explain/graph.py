"""The causal graph as it is served: an exact DAG over named features."""

from graphlib import CycleError, TopologicalSorter

from pydantic import BaseModel, ConfigDict, model_validator

from causpref.data.schema import Schema
from causpref.responses import GraphEdge, GraphNode, GraphReply


class Edge(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: str
    target: str
    strength: float
    support: float | None = None
    stable: bool = True


class Graph(BaseModel):
    model_config = ConfigDict(frozen=True)

    edges: tuple[Edge, ...]

    @model_validator(mode="after")
    def _is_acyclic(self) -> "Graph":
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for edge in self.edges:
            sorter.add(edge.target, edge.source)
        try:
            sorter.prepare()
        except CycleError as error:
            raise ValueError(f"the graph has a cycle: {error.args[1]}") from None
        return self

    @property
    def stability(self) -> dict[tuple[str, str], bool]:
        """Whether each (source, target) is stable."""
        return {(edge.source, edge.target): edge.stable for edge in self.edges}

    def describe(self, schema: Schema, version: str) -> GraphReply:
        joined = {end for edge in self.edges for end in (edge.source, edge.target)}
        kinds = {f"user.{e.name}": e.kind for e in schema.users}
        kinds |= {f"item.{e.name}": e.kind for e in schema.items}
        nodes = [
            GraphNode(
                id=node,
                side="user" if node.startswith("user.") else "item",
                feature=node.partition(".")[2],
                type=kinds.get(node, "latent"),
                used=node in joined,
            )
            for node in schema.node_ids
        ]
        edges = [
            GraphEdge(
                source=e.source, target=e.target, strength=e.strength, support=e.support, stable=e.stable
            )
            for e in self.edges
        ]
        return GraphReply(
            model_version=version, environment=schema.environment_name, nodes=nodes, edges=edges
        )
