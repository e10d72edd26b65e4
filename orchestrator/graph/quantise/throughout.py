"""The placement `throughout`: a tensor stays INT8 all the way from one quantised convolution to the next.

Every node on that way reads through a Q/DQ pair, and is a *link* of one of two kinds:

- A *carrier*, such as Split or Concat, computes no new values. Its inputs and results share one scale, since two
  scales would take a kernel to convert between them.
- Any other, such as an Add of two activations, reads INT8 and writes INT8 under scales of their own.

A kernel writes a tensor in one type, so a single floating-point reader makes a link useless, and with it the links
before it. Starting from all possible links, the useless ones are therefore dropped until none is left.
So are carriers whose shared scale would be too coarse for one of the tensors under it.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import onnx_ir as ir

from orchestrator.graph.quantise.flow import (
    AVERAGING,
    RESHAPING,
    Use,
    before_reshaping,
    broadcasts,
    joins_activations,
    readers,
    residual_of,
)
from orchestrator.graph.quantise.scales import Scales
from orchestrator.graph.values import inputs_of, name_of, op_of, precision_of

CARRIERS = frozenset(["Split", "Slice", "Concat", "MaxPool", "Resize"])
_MOST_COARSER = 4
"""How many times wider than a tensor's own range its shared one may be. That costs it two of its eight bits."""
_RECTIFIERS = frozenset(["Relu", "LeakyRelu", "Clip"])
_GATES = frozenset(["Sigmoid", "HardSigmoid"])
_POINTWISE = _RECTIFIERS | _GATES | {"HardSwish", "Mish", "PRelu", "Tanh", "Softplus", "Erf", "Gelu", "Elu"}
_FUSED_BEHIND = _POINTWISE | RESHAPING | {"BatchNormalization", "Add", "Mul", "Div"}
"""Can become part of the kernel before them, as the Sigmoid and the Mul of a SiLU do."""


@dataclass(frozen=True)
class Link:
    node: ir.Node
    indices: tuple[int, ...]
    """The inputs that it reads in INT8."""
    conv: ir.Node | None = None
    """For a residual Add, the Conv whose kernel it joins. That Conv's result gets no pair."""

    @property
    def carries(self) -> bool:
        return op_of(self.node) in CARRIERS

    @property
    def operands(self) -> list[ir.Value]:
        return [inputs_of(self.node)[index] for index in self.indices]


def find_links(
    nodes: Iterable[ir.Node],
    convs: Collection[ir.Node],
    is_free: Callable[[ir.Node], bool],
    scales: Scales | None = None,
) -> list[Link]:
    """The links between these quantised `convs`, in the graph's order. Only a node that `is_free` can be one.

    Without `scales`, all tensors are taken to have like ranges.
    """
    links = {node: link for node in nodes if is_free(node) and (link := _as_link(node))}
    chains = _Chains(links, convs)
    while chains.drop_useless() or (scales and chains.drop_coarse(scales)):
        pass
    return list(links.values())


def scale_groups(links: Collection[Link], convs: Iterable[ir.Node]) -> dict[Use, tuple[str, ...]]:
    """For each activation that is read in INT8, the tensors whose calibrated ranges its scale has to cover.

    Those are the ones that a node computes with. All that passes through a carrier and matters ends up in one of them.
    """
    from networkx.utils import UnionFind  # Slow to import, and running a model does not need it.

    joined = UnionFind()
    uses: list[Use] = [(conv, 0) for conv in convs if not inputs_of(conv)[0].is_initializer()]
    computed_with = [inputs_of(node)[index] for node, index in uses]
    for link in links:
        uses += [(link.node, index) for index in link.indices]
        if link.carries:
            joined.union(*map(before_reshaping, link.operands), *link.node.outputs)
        else:
            computed_with += link.operands

    names: dict[ir.Value, set[str]] = {}
    for value in computed_with:
        names.setdefault(joined[before_reshaping(value)], set()).add(name_of(value))
    groups = {}
    for node, index in uses:
        group = joined[before_reshaping(inputs_of(node)[index])]
        groups[node, index] = tuple(sorted(names[group]))
    return groups


def _as_link(node: ir.Node) -> Link | None:
    """The link that the node would be, if all around it were INT8."""
    op, operands = op_of(node), inputs_of(node)
    if not operands or not precision_of(operands[0]):
        return None
    if op == "Add" and (residual := residual_of(node)):
        skip_index, conv = residual
        return Link(node, (skip_index,), conv)
    if op in ("Add", "Mul"):
        return Link(node, (0, 1)) if _is_sum_or_gating(node) else None
    if op == "Concat":
        has_constant = any(value.is_initializer() for value in operands)
        return None if has_constant else Link(node, tuple(range(len(operands))))
    if op == "Resize" and node.attributes.get_string("mode", "nearest") != "nearest":
        return None  # Interpolation changes the range.
    if op == "MaxPool" and len(node.outputs) > 1:
        return None  # Rounding would make ties, and so change the indices.
    if op in CARRIERS | AVERAGING or (op == "ReduceMean" and len(operands[0].shape or ()) > 3):
        return None if operands[0].is_initializer() else Link(node, (0,))
    return None


def _is_sum_or_gating(node: ir.Node) -> bool:
    """An Add of two like tensors, or the Mul of a squeeze-and-excitation block. A SiLU's Mul is neither."""
    if not joins_activations(node):
        return False
    if op_of(node) == "Add":
        return not broadcasts(node)
    has_gate = any(op_of(before_reshaping(value).producer()) in _GATES for value in inputs_of(node))
    return has_gate and broadcasts(node)


class _Chains:
    """Judges each link by those that are left."""

    def __init__(self, links: dict[ir.Node, Link], convs: Collection[ir.Node]) -> None:
        self._links = links
        self._convs = convs

    def drop_useless(self) -> bool:
        """One pass over the links, from the last. Returns whether it dropped any."""
        count = len(self._links)
        for link in reversed(list(self._links.values())):
            if not self._is_useful(link):
                del self._links[link.node]
        return len(self._links) < count

    def drop_coarse(self, scales: Scales) -> bool:
        """Drop the carriers that join tensors of very different ranges. Returns whether there were any."""
        groups, count = scale_groups(self._links.values(), self._convs), len(self._links)
        for carrier in [link.node for link in self._links.values() if link.carries]:
            ranges = [scales.tensors[name].int8 for name in groups[carrier, 0]]
            if max(ranges) > _MOST_COARSER * min(ranges):
                del self._links[carrier]
        return len(self._links) < count

    def _is_useful(self, link: Link) -> bool:
        if link.carries:
            results = [value for value in link.node.outputs if value.uses() or value.is_graph_output()]
            return bool(results) and all(map(self._is_read_in_int8, results))
        if not all(map(self._arrives_in_int8, link.operands)):
            return False
        if link.conv is not None:
            return link.conv in self._convs
        return self._is_read_in_int8(_behind_rectifier(link.node.outputs[0]))

    def _is_read_in_int8(self, value: ir.Value) -> bool:
        """Whether it has readers, and all of them read through a pair."""
        uses = readers(value)
        return bool(uses) and not value.is_graph_output() and all(self._has_pair(*use) for use in uses)

    def _has_pair(self, node: ir.Node, index: int) -> bool:
        if node in self._convs:
            return index < 2
        return node in self._links and index in self._links[node].indices

    def _arrives_in_int8(self, value: ir.Value) -> bool:
        """Whether reading it through a pair adds no kernel: it is quantised anyway, or an INT8 kernel writes it."""
        source = before_reshaping(value)
        if not self._is_read_in_int8(source):
            return False
        return any(node in self._convs for node, _ in readers(source)) or self._is_written_in_int8(source)

    def _is_written_in_int8(self, value: ir.Value) -> bool:
        """Whether only pointwise nodes lie between this tensor and quantised convolutions or links."""
        pending, seen = [value], {value}
        while pending:
            node = pending.pop().producer()
            if node in self._convs or node in self._links:
                continue
            if node is None or op_of(node) not in _FUSED_BEHIND:
                return False
            variables = [each for each in inputs_of(node) if precision_of(each) and not each.is_initializer()]
            pending += [each for each in variables if each not in seen]
            seen.update(variables)
        return True


def _behind_rectifier(value: ir.Value) -> ir.Value:
    """The result of a Relu or the like that alone reads the value, and so joins its kernel. Else the value itself."""
    users = value.consumers()
    if len(users) == 1 and op_of(users[0]) in _RECTIFIERS and not value.is_graph_output():
        return users[0].outputs[0]
    return value
