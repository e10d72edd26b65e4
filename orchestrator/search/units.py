"""The pieces whose precision diagnosis and search change: single nodes, blocks, and the sums of products."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import onnx_ir as ir

from orchestrator.graph.ops import HEAVY, SHAPE_READERS
from orchestrator.graph.outline import Block
from orchestrator.graph.plan import Choice
from orchestrator.graph.precision.planner import Planner
from orchestrator.graph.signature import moves_only
from orchestrator.graph.values import inputs_of, name_of, op_of, subgraphs

Raised = dict[str, Choice]
"""The nodes that get more precision than the policy gives them, each with its reason."""


class Units:
    """A unit goes by the name of its first node. A control-flow node is one with all that is inside it.

    A block is one unit, except that attention's product with the values is apart from its scores.
    """

    def __init__(self, planner: Planner, blocks: Sequence[Block]) -> None:
        self.planner = planner
        self.nodes = list(planner.model.graph)
        self.members: dict[str, list[ir.Node]] = {}
        self._unit: dict[ir.Node, str] = {}
        first = {name: block.nodes[0] for block in reversed(blocks) for name in block.nodes}
        first |= {name_of(nodes[-1]): name_of(nodes[-1]) for nodes in planner.summers.attentions}
        for node in self.nodes:
            inner = [inside for body in subgraphs(node) for inside in body.all_nodes()]
            if movable := [member for member in (node, *inner) if self._movable(member)]:
                self._unit[node] = first.get(name_of(node), name_of(node))
                self.members.setdefault(self._unit[node], []).extend(movable)

    @cached_property
    def summed(self) -> dict[str, list[ir.Node]]:
        """The products that may get FP32 sums. Those that TensorRT makes one kernel of get them together."""
        summers, groups = self.planner.summers, dict[object, list[ir.Node]]()
        attention = {node: nodes[0] for nodes in summers.attentions for node in nodes}
        for node in (node for members in self.members.values() for node in members if summers.is_open(node)):
            side_by_side = not summers.is_widened(node) and inputs_of(node)[1].is_initializer()
            groups.setdefault(attention.get(node) or (node.inputs[0] if side_by_side else node), []).append(node)
        return {f"sums of {nodes[0].name}": nodes for nodes in groups.values()}

    @cached_property
    def group_of(self) -> dict[ir.Node, str]:
        return {node: group for group, nodes in self.summed.items() for node in nodes}

    def of(self, node: ir.Node | None) -> str | None:
        return None if node is None else self._unit.get(node)

    def heavy(self, unit: str) -> bool:
        return any(op_of(node) in HEAVY for node in self.members[unit])

    def to_fp32(self, units: Iterable[str], reason: str) -> Raised:
        choice = Choice(precision="fp32", origin="search", reason=reason)
        return {name_of(node): choice for unit in units for node in self.members[unit]}

    def to_fp32_sums(self, products: Iterable[ir.Node], reason: str) -> Raised:
        choice = Choice(precision="fp16", accumulate="fp32", origin="search", reason=reason)
        return dict.fromkeys(map(name_of, products), choice)

    def everything(self) -> Raised:
        return self.to_fp32(self.members, "no plan with less in FP32 was found")

    def readers(self, value: ir.Value) -> list[ir.Node]:
        """The nodes that compute with a value, or with a copy of it."""
        found: dict[ir.Node, None] = {}
        pending, seen = [value], {value}
        while pending:
            for user in pending.pop().consumers():
                if moves_only(user) and user not in self.planner.overrides:
                    fresh = [result for result in user.outputs if result not in seen]
                    seen.update(fresh)
                    pending += fresh
                elif op_of(user) not in SHAPE_READERS:
                    found[user] = None
        return list(found)

    def _movable(self, node: ir.Node) -> bool:
        planner = self.planner
        if node not in planner.signatures or node in planner.overrides or planner.follows(node):
            return False
        computed = node not in planner.static or op_of(node) in HEAVY
        return computed and len(planner.signatures[node].allowed) > 1 and planner.can_be(node, "fp32")


def operands(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, and what its subgraphs read from the graph around them."""
    inside = (value for body in subgraphs(node) for inner in body.all_nodes() for value in inputs_of(inner))
    return [*inputs_of(node), *dict.fromkeys(value for value in inside if value.graph is node.graph)]
