"""The causal graph as it is served: an exact DAG over named features."""

from graphlib import CycleError, TopologicalSorter
from typing import Any, cast

from pydantic import BaseModel, ConfigDict, model_validator

from causpref.data.columns import TASTE
from causpref.data.schema import Schema
from causpref.responses import GraphEdge, GraphNode, GraphReply
from causpref.scoring.terms.kinds import wording_for


class Edge(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: str
    target: str
    strength: float
    support: float | None = None
    stable: bool = True
    relation: str = "effect"  # or the kind of the term whose edge it is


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
        """Whether each effect edge (source, target) is stable."""
        return {(edge.source, edge.target): edge.stable for edge in self.edges if edge.relation == "effect"}

    def describe(self, schema: Schema, version: str) -> GraphReply:
        joined = {end for edge in self.edges for end in (edge.source, edge.target)}
        kinds: dict[str, Any] = {f"{side}.{schema.place_node}": "place" for side in ("user", "item")}
        kinds |= {f"user.{column.name}": column.type for column in schema.request_columns}
        kinds |= {
            f"item.{column.name}": column.type for column in schema.item_columns if column.name != TASTE
        }
        ids = sorted(
            [*schema.node_ids, *sorted(joined - {*schema.node_ids})],
            key=lambda node: node.startswith("item."),
        )
        nodes = [
            GraphNode(
                id=node,
                side="user" if node.startswith("user.") else "item",
                feature=node.partition(".")[2],
                type=kinds.get(node, "latent"),
                used=node in joined,
            )
            for node in ids
        ]
        edges = [cast(GraphEdge, edge.model_dump()) for edge in self.edges]
        return GraphReply(
            model_version=version,
            environment=schema.environment_name,
            nodes=nodes,
            edges=edges,
            wording=wording_for(schema),
        )
