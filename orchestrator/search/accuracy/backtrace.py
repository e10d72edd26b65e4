"""Traces the error of the outputs back to the places where values were rounded.

The outputs start with all of the blame. Walking backwards, each tensor's blame is split in three:

1. What storing the tensor in a low type explains is charged to the link from its producer to its reader.
2. What the producer's kernel lost inside, as by FP16 accumulation, is charged to the producer.
3. The rest passes to the inputs that brought it. Of that, what a Cast or a Q/DQ pair added is charged there.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from orchestrator.core.report import NodeError
from orchestrator.graph.emulation.kernels import to_tf32
from orchestrator.graph.emulation.probes import Glimpse
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.plan import QUANTISED, Plan
from orchestrator.graph.quantise.scales import Scales
from orchestrator.graph.quantise.sites import find_sites, product_behind_pair
from orchestrator.graph.signature import moves_only
from orchestrator.graph.values import DTYPES, inputs_of, name_of, op_of, precision_of
from orchestrator.search.accuracy.blame import Blame, Link
from orchestrator.search.accuracy.error_split import Operand, split_error, weighted_average_product
from orchestrator.search.accuracy.final_nms import starting_blame
from orchestrator.search.accuracy.observation import Observation, fraction, power
from orchestrator.search.units import Units, operands

_SELECTING_OPS = {"Relu", "Abs", "Neg", "Clip", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"}
"""Their results are among their input's values, up to the sign, so they round nothing themselves."""

_Debts = dict[ir.Node | None, float]
"""The blame on one tensor, by the node that computes with it. None is a reader that the search cannot move."""
_Edge = tuple[ir.Node | None, ir.Node | None]
"""A producer and a reader."""


def trace_blame(
    units: Units, plan: Plan, scales: Scales | None, seen: Observation, weights: Mapping[str, float]
) -> Blame:
    """The causes of the error that was seen under `plan`. `weights` says how much each output counts."""
    with np.errstate(all="ignore"):
        return _Backtrace(units, plan, scales, seen).run(weights)


class _Backtrace:
    def __init__(self, units: Units, plan: Plan, scales: Scales | None, seen: Observation) -> None:
        self._units = units
        self._planner = units.planner
        self._plan = plan
        self._seen = seen
        self._paired = {(node, node.inputs[index]) for node, index in find_sites(units.planner.model, plan, scales)}
        """The nodes that read through a Q/DQ pair, each with the tensor."""
        self._owed: dict[ir.Value, _Debts] = defaultdict(lambda: defaultdict(float))
        """The blame that has reached a tensor, and is not yet split."""
        self._edge_shares: dict[_Edge, float] = defaultdict(float)
        self._edge_elements: dict[_Edge, int] = defaultdict(int)
        self._sum_shares: dict[str, float] = defaultdict(float)
        self._quantised_shares: dict[str, float] = defaultdict(float)
        self._node_shares: dict[ir.Node, float] = defaultdict(float)
        """All three kinds of share, by the node that the report names for them."""

    def run(self, weights: Mapping[str, float]) -> Blame:
        shapes = {name: list(glimpse.shape) for name, glimpse in self._seen.exact.items()}
        start = starting_blame(self._planner.model.graph, weights)
        for node in self._units.nodes:
            if self._seen.is_broken(node, may_resize=node in start.selecting):
                return Blame(broken=name_of(node), shapes=shapes, nodes=self._node_errors())

        for value, share in start.shares.items():
            self._owed[value][None] += share
        for node in reversed(self._units.nodes):
            for value in node.outputs:
                if value in self._owed:
                    self._settle(node, value)
        return Blame(
            links=self._links(),
            quantised=self._quantised_shares,
            sums=self._sum_shares,
            nodes=self._node_errors(),
            shapes=shapes,
        )

    def _settle(self, node: ir.Node, value: ir.Value) -> None:
        """Split the blame on one of the node's results between the node and its inputs."""
        error = self._seen.error(value)
        if error is None:
            return
        debts = self._owed.pop(value)
        # A node that takes its neighbours' type is no end of a link, so its readers' debts go through it.
        takes_neighbours_type = self._planner.follows(node) and node not in self._planner.overrides
        if not takes_neighbours_type:
            debts = {node: self._charge_own_error(node, value, power(error) if error.any() else None, debts)}
        elif not moves_only(node):
            debts = {None: sum(debts.values())}

        product = weighted_average_product(node)
        terms = self._seen.exact.get(name_of(product.outputs[0])) if product else None
        result = self._seen.exact.get(name_of(value))
        if product and terms and result:
            # The terms' errors largely cancel in such a sum, so the Mul is judged by the sum's error.
            terms_per_sum = terms.size / max(result.size, 1)
            own = min(1.0, fraction(terms_per_sum * self._storage_error(product, terms), power(error)))
            self._charge_edge(product, node, debts[node] * own, terms)
            node, debts = product, {product: debts[node] * (1 - own)}

        inputs = self._operands(node)
        for operand, part in zip(inputs, split_error(node, inputs, error, self._seen), strict=True):
            self._pass_back(node, operand, {reader: share * part for reader, share in debts.items()})

    def _charge_own_error(self, node: ir.Node, value: ir.Value, error_power: float | None, debts: _Debts) -> float:
        """Charge what the node's kernel and the storing of its result explain, and return the blame that is left.

        `error_power` is None for a result that is exact, of which the node can have caused nothing.
        """
        exact = self._seen.exact.get(name_of(value))
        rounds = not moves_only(node) or node in self._planner.tables
        stored = 0.0
        if rounds and exact is not None and precision_of(value) and name_of(node) in self._plan.nodes:
            stored = self._storage_error(node, exact)
        lost = self._seen.lost_inside(node)
        whole = np.inf if error_power is None else max(error_power, stored + lost)

        for reader, share in debts.items():
            self._charge_edge(node, reader, share * stored / whole, exact)
        owed = sum(debts.values())
        self._charge_kernel(node, owed * lost / whole)
        return owed * (1 - (stored + lost) / whole)

    def _pass_back(self, node: ir.Node, operand: Operand, debts: _Debts) -> None:
        """Charge what converting the operand for this node added, and hand the rest to the operand's producer."""
        converted = min(1.0, fraction(power(operand.error - operand.inherited), power(operand.error)))
        producer = operand.value.producer()
        ends_here = producer is None or (producer in self._planner.static and not self._units.of(producer))
        product = self._quantised_for(node, operand.value)
        for reader, share in debts.items():
            own = share if ends_here else share * converted
            if product is not None:
                self._quantised_shares[name_of(product)] += own
                self._node_shares[product] += own
            else:
                self._charge_edge(None, reader, own, operand.exact)
            if not ends_here:
                self._owed[operand.value][reader] += share - own

    def _quantised_for(self, node: ir.Node, value: ir.Value) -> ir.Node | None:
        """The quantised product because of which the node reads this tensor in 8 bits. None if it does not."""
        choice = self._plan.nodes.get(name_of(node))
        if choice is not None and choice.precision in QUANTISED:
            return node
        return product_behind_pair(node, self._plan) if (node, value) in self._paired else None

    def _charge_edge(self, source: ir.Node | None, reader: ir.Node | None, share: float, exact: Glimpse | None) -> None:
        """Blame the rounding of the tensor `exact` on its way from `source` to `reader`."""
        edge = source, reader
        avoidable = self._part_beyond_tf32(exact) if exact and self._reads_tf32(reader) else 1
        self._edge_shares[edge] += share * avoidable
        if exact and source:
            self._edge_elements[edge] = max(exact.size, self._edge_elements[edge])
        named = self._where_rounded(source) if source else reader
        if named is not None:
            self._node_shares[named] += share

    def _charge_kernel(self, node: ir.Node, share: float) -> None:
        if not share:
            return
        if op_of(node) == "Softmax":  # It has no FP32 accumulation to ask for, so only FP32 removes this error.
            self._charge_edge(node, None, share, None)
        else:
            self._sum_shares[name_of(node)] += share
            self._node_shares[node] += share

    def _storage_error(self, node: ir.Node, exact: Glimpse) -> float:
        """The power of the error that storing the node's result in its planned type adds."""
        dtype = DTYPES[self._plan.float_type(name_of(node))].numpy()
        return power(exact.values.astype(dtype).astype(np.float32) - exact.values)

    def _reads_tf32(self, reader: ir.Node | None) -> bool:
        """Whether what this node reads would be rounded to TF32 even in an FP32 engine."""
        if reader is not None and op_of(reader) in _SELECTING_OPS and not reader.outputs[0].is_graph_output():
            return all(later in self._seen.tf32 for later in self._units.readers(reader.outputs[0]))
        return reader in self._seen.tf32

    def _part_beyond_tf32(self, exact: Glimpse) -> float:
        """The part of a rounding that FP32 would spare. FP16 has TF32's digits, except in very small numbers."""
        dtype = DTYPES["bf16" if self._plan.policy.base == "bf16" else "fp16"].numpy()
        rounding = power(exact.values.astype(dtype).astype(np.float32) - exact.values)
        if not rounding:
            return 0.0
        return max(0.0, 1 - power(to_tf32(exact.values) - exact.values) / rounding)

    def _where_rounded(self, node: ir.Node) -> ir.Node:
        """The node that rounded this one's result: the Conv before a Relu of the same type, for example."""
        while op_of(node) in _SELECTING_OPS:
            producer = operands(node)[0].producer()
            if producer is None or not self._units.of(producer) or not self._units.of(node):
                break
            if self._plan.float_type(name_of(producer)) != self._plan.float_type(name_of(node)):
                break
            node = producer
        return node

    def _operands(self, node: ir.Node) -> list[Operand]:
        """The inputs whose error is known, and can reach the node's result."""
        found = []
        for index, value in enumerate(self._values_read(node)):
            if value is None or name_of(value) not in self._seen.exact:
                continue
            error = self._seen.error(value, self._seen.read_as.get((name_of(node), index)))
            if error is None:
                continue
            inherited = self._seen.error(value)
            if inherited is None:
                inherited = np.zeros_like(error)
            found.append(Operand(value, self._seen.exact[name_of(value)], error, inherited))
        return found

    def _values_read(self, node: ir.Node) -> list[ir.Value | None]:
        """By input index, followed by what the node's bodies capture."""
        if op_of(node) in SHAPE_READERS:
            return []
        for fusion in self._planner.fusions:
            if fusion.nodes[-1] is node and fusion.name in self._plan.fused:
                return [fusion.source]  # The tensors inside a fused LayerNormalization do not exist.
        captured = operands(node)[len(inputs_of(node)) :]
        return [*node.inputs, *captured]

    def _links(self) -> list[Link]:
        """The edges between nodes, added up into links between units."""
        totals: dict[tuple[str | None, str | None, bool], tuple[float, int]] = {}
        for (source, reader), share in self._edge_shares.items():
            removable = not (self._is_held_low(source) or self._is_held_low(reader))
            key = self._units.of(source), self._units.of(reader), removable
            total_share, elements = totals.get(key, (0.0, 0))
            totals[key] = total_share + share, elements + self._edge_elements[source, reader]
        return [
            Link(source=source, reader=reader, removable=removable, share=share, elements=elements)
            for (source, reader, removable), (share, elements) in totals.items()
        ]

    def _is_held_low(self, node: ir.Node | None) -> bool:
        """Whether the node is in a low type that the search cannot change."""
        if node is None or self._units.of(node):
            return False
        choice = self._plan.nodes.get(name_of(node))
        return choice is not None and choice.precision != "fp32"

    def _node_errors(self) -> list[NodeError]:
        rows = []
        for node in self._units.nodes:
            name, result = name_of(node), node.outputs[0]
            error, exact = self._seen.error(result), self._seen.exact.get(name_of(result))
            if error is None or exact is None or moves_only(node) or name not in self._plan.nodes:
                continue
            relative_error = fraction(power(error), power(exact.values)) ** 0.5
            row = NodeError(
                node=name,
                op=node.op_type,
                relative_error=None if self._seen.is_broken(node) else relative_error,
                blame=self._node_shares.get(node, 0.0) if self._edge_shares else None,
                sums=self._sum_shares.get(name),
            )
            rows.append(row)
        return rows
