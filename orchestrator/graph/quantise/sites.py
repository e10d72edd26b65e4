"""Where Q/DQ pairs go, so that TensorRT can hand 8-bit tensors from one fused kernel to the next.

A pair before each Conv, which is the placement `operands`, is not enough. A tensor with even one floating-point reader
is written in floating point, and quantised by a kernel of its own. So under `fusing`, residual additions, pooling and
concatenation read through pairs as well. `throughout.py` adds to that between convolutions.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from orchestrator.core.tensors import Precision
from orchestrator.graph.dataflow import static_nodes
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.plan import QUANTISED, Plan
from orchestrator.graph.quantise.eligible import CONVOLUTIONS, quantisable
from orchestrator.graph.quantise.flow import AVERAGING, convolution_of, readers, residual_of
from orchestrator.graph.quantise.scales import Scales
from orchestrator.graph.quantise.throughout import find_links, scale_groups
from orchestrator.graph.values import inputs_of, name_of, op_of

_COMMUTING = frozenset(["MaxPool", "Concat"])
"""Give the same result whether values are rounded before or after them."""


@dataclass(frozen=True)
class Site:
    precision: Precision
    tensors: tuple[str, ...]
    """The activations whose calibrated ranges the scale has to cover. Not used for constants."""


Sites = dict[tuple[ir.Node, int], Site]
"""By reading node and input index."""


def find_sites(model: ir.Model, plan: Plan, scales: Scales | None) -> Sites:
    """The inputs that read through a Q/DQ pair, under the plan's placement."""
    return _Placer(model, plan, scales).run()


def product_behind_pair(node: ir.Node, plan: Plan) -> ir.Node | None:
    """For a node that reads through a pair but is not quantised itself, the product for whose sake it does."""
    if op_of(node) == "Add" and (residual := residual_of(node)):
        return residual[1]
    return _product_behind(node, lambda product: _quantised_type(product, plan) is not None)


def _quantised_type(node: ir.Node | None, plan: Plan) -> Precision | None:
    choice = plan.nodes.get(name_of(node)) if node is not None else None
    return choice.precision if choice is not None and choice.precision in QUANTISED else None


def _product_behind(node: ir.Node, is_quantised: Callable[[ir.Node], bool]) -> ir.Node | None:
    """The nearest whose kernel the node's result reaches. A residual Add is part of its Conv's kernel."""
    pending, seen = deque([node]), {node}
    while pending:
        for reader in pending.popleft().successors():
            residual = residual_of(reader) if op_of(reader) == "Add" else None
            if is_quantised(product := residual[1] if residual else reader):
                return product
            if reader not in seen:
                seen.add(reader)
                pending.append(reader)
    return None


def calibrated_tensors(model: ir.Model) -> dict[ir.Value, list[str]]:
    """Every activation whose range some plan needs, with the quantisable nodes for whose sake it does."""
    static = static_nodes(list(model.graph))
    able = {node for node in model.graph if quantisable(node, "int8", static)}
    sakes: dict[ir.Value, list[str]] = defaultdict(list)
    for node in model.graph:
        needs: list[tuple[ir.Value, ir.Node]] = []
        if node in able:
            needs = [(value, node) for value in inputs_of(node)[:2]]
        elif op_of(node) == "Add" and (residual := residual_of(node)) and residual[1] in able:
            skip_index, conv = residual
            needs = [(inputs_of(node)[skip_index], conv)]
        elif op_of(node) in AVERAGING:
            needs = [(inputs_of(node)[0], reader) for reader, _ in readers(node.outputs[0]) if reader in able]
        for value, reader in dict.fromkeys(needs):
            if not value.is_initializer():
                sakes[value].append(name_of(reader))
    # Fewer quantised convolutions never give more links, so these are all that any plan can have.
    convs = {node for node in able if op_of(node) in CONVOLUTIONS}
    for link in find_links(model.graph, convs, lambda node: node not in static):
        if not link.carries:
            product = link.conv or _product_behind(link.node, convs.__contains__)
            assert product is not None
            for value in link.operands:
                sakes.setdefault(value, [name_of(product)])
    return dict(sakes)


class _Placer:
    def __init__(self, model: ir.Model, plan: Plan, scales: Scales | None) -> None:
        self.nodes, self.plan, self.scales = list(model.graph), plan, scales
        self.sites: Sites = {}

    def run(self) -> Sites:
        for node in self.nodes:
            if precision := self._quantised(node):
                for index, value in enumerate(inputs_of(node)[:2]):
                    self.sites[node, index] = Site(precision, (name_of(value),))
        placement = self.plan.policy.quantisation.placement
        linked = self._throughout() if placement == "throughout" else set()
        if placement != "operands":
            # Backwards, since each of these follows what the nodes behind it read.
            for node in [node for node in reversed(self.nodes) if self._free(node) and node not in linked]:
                if op_of(node) == "Add":
                    self._residual(node)
                elif op_of(node) in _COMMUTING | AVERAGING:
                    self._pass_through(node)
        return self.sites

    def _quantised(self, node: ir.Node | None) -> Precision | None:
        return _quantised_type(node, self.plan)

    def _free(self, node: ir.Node) -> bool:
        """A node that was given a type for a reason reads its inputs unrounded."""
        choice = self.plan.nodes.get(name_of(node))
        if choice is None or choice.origin not in ("default", "neighbours"):
            return False
        return choice.precision == self.plan.policy.unquantised

    def _throughout(self) -> set[ir.Node]:
        """Returns the links. FP8 has kernels for little but products, and a MatMul's input may need smoothing first."""
        in_int8 = (node for node in self.nodes if self._quantised(node) == "int8")
        convs = dict.fromkeys(node for node in in_int8 if op_of(node) in CONVOLUTIONS)
        static = static_nodes(self.nodes)
        links = find_links(self.nodes, convs, lambda node: node not in static and self._free(node), self.scales)
        for use, tensors in scale_groups(links, convs).items():
            self.sites[use] = Site("int8", tensors)
        return {link.node for link in links}

    def _residual(self, add: ir.Node) -> None:
        """The Conv's own result stays unrounded, so that the addition becomes part of its kernel."""
        residual = residual_of(add)
        if residual is None:
            return
        index, conv = residual
        skip, precision = inputs_of(add)[index], self._quantised(conv)
        others = [use for use in readers(skip) if use != (add, index)]
        source = convolution_of(skip)
        # Rounding would cost accuracy and save nothing where the tensor is kept in floating point anyway.
        at_edge = skip.is_graph_input() or skip.is_graph_output()
        kept = at_edge or any(self._reads_floats(*use, precision) for use in others)
        if precision and not kept and (others or source is None or self._quantised(source) == precision):
            self.sites[add, index] = Site(precision, (name_of(skip),))

    def _reads_floats(self, node: ir.Node, index: int, precision: Precision | None) -> bool:
        if (site := self.sites.get((node, index))) is not None:
            return site.precision != precision
        return op_of(node) in HEAVY or not self._free(node) or op_of(node) not in _COMMUTING | AVERAGING | {"Add"}

    def _pass_through(self, node: ir.Node) -> None:
        result = node.outputs[0]
        wanted = {self.sites.get(use) for use in readers(result)}
        if len(wanted) != 1 or (site := wanted.pop()) is None or result.is_graph_output() or len(node.outputs) > 1:
            return
        if op_of(node) in AVERAGING:
            if any(self._quantised(reader) for reader, _ in readers(result)):
                self.sites[node, 0] = Site(site.precision, (name_of(inputs_of(node)[0]),))
            return
        if any(value.is_initializer() for value in inputs_of(node)):
            return
        for index, value in enumerate(inputs_of(node)):
            # A kernel writes one tensor, so a pair that another reader has is shared even if its scale differs.
            present = (self.sites.get(use) for use in value.uses())
            self.sites[node, index] = next((s for s in present if s and s.precision == site.precision), site)
