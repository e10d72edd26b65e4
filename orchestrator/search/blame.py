"""Traces the error of the outputs back to the places where values were rounded.

Two passes over one sample, in FP32 and under a plan, give the error of every tensor. Walking backwards from the
outputs, each tensor's share of the blame is split: what its own rounding explains stays there, and the rest passes to
the inputs that brought it. What a product lost in its sums is told apart. Errors are treated as independent, so their
squares add up.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from orchestrator.core.record import Record
from orchestrator.core.report import NodeError
from orchestrator.graph.emulation.kernels import LOST, to_tf32
from orchestrator.graph.emulation.probes import Glimpse
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.plan import QUANTISED, Plan
from orchestrator.graph.signature import moves_only
from orchestrator.graph.values import DTYPES, name_of, op_of, precision_of
from orchestrator.samples.store import Array
from orchestrator.search.units import Units, operands

_SUMS = {"Add", "Sub", "Sum", "Mean", "Max", "Min", "Where"}
_PICKS = {"Relu", "Abs", "Neg", "Clip", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"}
_LOOKUPS = {"GridSample", "RoiAlign", "Gather", "GatherElements", "GatherND"}


class Link(Record):
    """Values that flow from one unit to another. They are rounded unless both are FP32.

    None stands for an end that the search cannot move: an input, a constant, an output or an overridden node.
    """

    source: str | None
    reader: str | None
    share: float
    """Of the squared error of the outputs."""
    elements: int
    removable: bool = True


class Blame(Record):
    links: list[Link] = []
    quantised: dict[str, float] = {}
    """The share that each INT8 or FP8 node's quantised inputs and weights cause."""
    sums: dict[str, float] = {}
    """The share that each product causes by summing in FP16."""
    nodes: list[NodeError] = []
    shapes: dict[str, list[int]] = {}
    broken: str | None = None
    """The first node with NaN, infinity or another shape than in FP32. Nothing can be traced then."""


@dataclass(frozen=True)
class Observation:
    exact: Mapping[str, Glimpse]
    emulated: Mapping[str, Glimpse]
    read_as: Mapping[tuple[str, int], str]
    """The tensor that each node really reads for each input, behind Casts and Q/DQ pairs."""
    tf32: Container[ir.Node] = ()
    """The products that would round their operands in FP32 too."""


def traced_tensors(units: Units) -> list[str]:
    nodes = [node for node in units.nodes if node not in units.planner.static or units.of(node)]
    return [
        name_of(value) for node in nodes for value in (*operands(node), *node.outputs) if _carries_data(value, units)
    ]


def _carries_data(value: ir.Value, units: Units) -> bool:
    return bool(precision_of(value)) or not (value.is_initializer() or value.producer() in units.planner.static)


def trace_blame(units: Units, plan: Plan, seen: Observation, weights: Mapping[str, float]) -> Blame:
    """`weights` says how much each output counts."""
    with np.errstate(all="ignore"):
        return _Tracer(units, plan, seen).run(weights)


def _power(values: Array) -> float:
    """The squared mean magnitude. Unlike the mean square, a few flipped decisions do not swamp it."""
    finite = np.abs(values[np.isfinite(values)])
    return float(finite.mean(dtype=np.float64)) ** 2 if finite.size else 0.0


@dataclass(frozen=True)
class _Operand:
    value: ir.Value
    exact: Glimpse
    error: Array
    """As the node reads it."""
    inherited: Array
    """Before the value was converted for this node."""


class _Tracer:
    def __init__(self, units: Units, plan: Plan, seen: Observation) -> None:
        self.units, self.plan, self.seen = units, plan, seen
        self.masks = {node for o in units.planner.outliers if o.clamp for node in (o.node, *o.reach)}
        self.owed: dict[ir.Value, dict[ir.Node | None, float]] = defaultdict(lambda: defaultdict(float))
        """The blame on each tensor, by the node that computes with it."""
        self.shares: dict[tuple[ir.Node | None, ir.Node | None], float] = defaultdict(float)
        self.elements: dict[tuple[ir.Node | None, ir.Node | None], int] = {}
        self.sums: dict[str, float] = defaultdict(float)
        self.quantised: dict[str, float] = defaultdict(float)
        self.by_node: dict[ir.Node, float] = defaultdict(float)

    def run(self, weights: Mapping[str, float]) -> Blame:
        shapes = {name: list(glimpse.shape) for name, glimpse in self.seen.exact.items()}
        if (broken := next(filter(self._is_broken, self.units.nodes), None)) is not None:
            return Blame(broken=name_of(broken), shapes=shapes, nodes=self._node_errors())
        for value in self.units.planner.model.graph.outputs:
            self.owed[value][None] += weights.get(name_of(value), 0.0) / (sum(weights.values()) or 1.0)
        for node in reversed(self.units.nodes):
            for value in node.outputs:
                if value in self.owed and self._error(value) is not None:
                    self._settle(node, value)
        return Blame(
            links=self._links(), quantised=self.quantised, sums=self.sums, nodes=self._node_errors(), shapes=shapes
        )

    def _is_broken(self, node: ir.Node) -> bool:
        for value in node.outputs:
            exact, emulated = self.seen.exact.get(name_of(value)), self.seen.emulated.get(name_of(value))
            if exact is None or emulated is None:
                continue
            if exact.shape != emulated.shape:
                return True
            lost = np.isnan(emulated.values) if node in self.masks else ~np.isfinite(emulated.values)
            if (lost & np.isfinite(exact.values)).any():
                return True
        return False

    def _error(self, value: ir.Value, read_as: str | None = None) -> Array | None:
        exact, emulated = self.seen.exact.get(name_of(value)), self.seen.emulated.get(read_as or name_of(value))
        if exact is None or emulated is None or exact.size != emulated.size:
            producer = value.producer()  # a Cast that did nothing is not in the typed graph
            return self._error(operands(producer)[0]) if producer and op_of(producer) == "Cast" else None
        error = emulated.values - exact.values
        # A mask differs by far, to no effect.
        return np.where(np.isfinite(error) & (exact.values > -1e4), error, 0) if self._masked(value) else error

    def _masked(self, value: ir.Value) -> bool:
        return value.producer() in self.masks or any(user in self.masks for user in value.consumers())

    def _settle(self, node: ir.Node, value: ir.Value) -> None:
        """Split the blame on one result between its own rounding and the node's inputs."""
        error, exact = self._error(value), self.seen.exact.get(name_of(value))
        assert error is not None
        readers, passes = (
            self.owed.pop(value),
            self.units.planner.follows(node) and node not in self.units.planner.overrides,
        )
        stored, inside = 0.0, self.seen.emulated.get(f"{node.name}{LOST}")
        rounds = not moves_only(node) or node in self.units.planner.tables
        if rounds and exact is not None and precision_of(value) and name_of(node) in self.plan.nodes:
            stored = self._rounding(node, exact)
        lost = _power(inside.values) if inside else 0.0
        whole = max(_power(error), stored + lost) if error.any() else np.inf
        if not passes:
            owed = sum(readers.values())
            for reader, share in readers.items():
                self._charge(node, reader, share * stored / whole, exact)
            self._charge_inside(node, owed * lost / whole)
            readers = {node: owed * (1 - (stored + lost) / whole)}
        elif not moves_only(node):
            readers = {None: sum(readers.values())}
        product = _summed_product(node)
        if product is not None and (terms := self.seen.exact.get(name_of(product.outputs[0]))) and exact:
            # The terms' errors largely cancel in such a sum, so the product is judged by the sum's error.
            count = terms.size / max(exact.size, 1)
            own = min(1.0, count * self._rounding(product, terms) / (_power(error) or np.inf))
            self._charge(product, node, readers[node] * own, terms)
            node, readers = product, {product: readers[node] * (1 - own)}
        sources = self._operands(node)
        for source, part in zip(sources, self._split(node, sources, error), strict=True):
            self._pass_back(node, source, {reader: share * part for reader, share in readers.items()})

    def _rounding(self, node: ir.Node, exact: Glimpse) -> float:
        """The error that storing a node's result adds."""
        rounded = exact.values.astype(DTYPES[self.plan.float_type(name_of(node))].numpy()).astype(np.float32)
        return _power(rounded - exact.values)

    def _pass_back(self, node: ir.Node, source: _Operand, readers: Mapping[ir.Node | None, float]) -> None:
        converted = min(1.0, _power(source.error - source.inherited) / (_power(source.error) or np.inf))
        maker = source.value.producer()
        constant = maker is None or (maker in self.units.planner.static and not self.units.of(maker))
        choice = self.plan.nodes.get(name_of(node))
        for reader, share in readers.items():
            own = share if constant else share * converted
            if choice is not None and choice.precision in QUANTISED:
                self.quantised[name_of(node)] += own
                self.by_node[node] += own
            else:
                self._charge(None, reader, own, source.exact)
            if not constant:
                self.owed[source.value][reader] += share - own

    def _charge(self, source: ir.Node | None, reader: ir.Node | None, share: float, exact: Glimpse | None) -> None:
        self.shares[source, reader] += share * (self._beyond_tf32(exact) if exact and self._reads_tf32(reader) else 1)
        elements = exact.size if exact and source else 0
        self.elements[source, reader] = max(elements, self.elements.get((source, reader), 0))
        if (place := self._first_rounded(source) if source else reader) is not None:
            self.by_node[place] += share

    def _charge_inside(self, node: ir.Node, share: float) -> None:
        if share and op_of(node) == "Softmax":
            self._charge(node, None, share, None)
        elif share:
            self.sums[name_of(node)] += share
            self.by_node[node] += share

    def _reads_tf32(self, reader: ir.Node | None) -> bool:
        if reader is not None and op_of(reader) in _PICKS and not reader.outputs[0].is_graph_output():
            return all(later in self.seen.tf32 for later in self.units.readers(reader.outputs[0]))
        return reader in self.seen.tf32

    def _beyond_tf32(self, exact: Glimpse) -> float:
        """The part of a rounding that FP32 would spare. FP16 has TF32's digits, except in very small numbers."""
        low = DTYPES["bf16" if self.plan.policy.base == "bf16" else "fp16"].numpy()
        rounding = _power(exact.values.astype(low).astype(np.float32) - exact.values)
        return max(0.0, 1 - _power(to_tf32(exact.values) - exact.values) / rounding) if rounding else 0.0

    def _first_rounded(self, node: ir.Node) -> ir.Node:
        """A node that only picks among its input's values is not where they were rounded."""
        while op_of(node) in _PICKS:
            maker = operands(node)[0].producer()
            if maker is None or not self.units.of(maker) or not self.units.of(node):
                break
            if self.plan.float_type(name_of(maker)) != self.plan.float_type(name_of(node)):
                break
            node = maker
        return node

    def _operands(self, node: ir.Node) -> list[_Operand]:
        if op_of(node) in SHAPE_READERS:
            return []
        fusion = next(
            (f for f in self.units.planner.fusions if f.nodes[-1] is node and f.name in self.plan.fused), None
        )
        values = [fusion.source] if fusion else [*node.inputs, *operands(node)[len(list(filter(None, node.inputs))) :]]
        found = []
        for index, value in enumerate(values):
            if value is None or (exact := self.seen.exact.get(name_of(value))) is None:
                continue
            inherited = self._error(value)
            error = self._error(value, self.seen.read_as.get((name_of(node), index)))
            if error is not None:
                found.append(_Operand(value, exact, error, np.zeros_like(error) if inherited is None else inherited))
        return found

    def _split(self, node: ir.Node, sources: list[_Operand], error: Array) -> list[float]:
        """The part of a result's error that each input brought."""
        powers, total = [_power(source.error) for source in sources], _power(error)
        carrier = 0 if op_of(node) in _LOOKUPS else _averaged_input(node, sources)
        if op_of(node) in _SUMS and total:
            parts = [
                self._term(node, source, error, power / total) for source, power in zip(sources, powers, strict=True)
            ]
        elif carrier is not None and sources and total:
            # Picking or averaging values keeps their error as it is; the rest comes from picking wrongly.
            kept = min(1.0, powers[carrier] / total)
            parts = [kept if index == carrier else (1 - kept) * bool(power) for index, power in enumerate(powers)]
        elif moves_only(node):
            parts = [power * source.exact.size for source, power in zip(sources, powers, strict=True)]
        else:
            parts = [power / (_power(s.exact.values) or np.inf) for s, power in zip(sources, powers, strict=True)]
        return [part / (sum(parts) or 1.0) for part in parts]

    def _term(self, node: ir.Node, source: _Operand, error: Array, independent: float) -> float:
        """A later term may correct an earlier one's error, so terms of the result's size count as they line up."""
        if not precision_of(source.value):
            return float(source.error.any())
        result = self.seen.exact[name_of(node.outputs[0])]
        if source.exact.size != result.size:
            return independent
        sign = -1 if op_of(node) == "Sub" and source.value is node.inputs[1] else 1
        return max(0.0, sign * float(np.nanmean(np.sign(error) * source.error) / np.nanmean(np.abs(error))))

    def _links(self) -> list[Link]:
        merged: dict[tuple[str | None, str | None, bool], tuple[float, int]] = {}
        for ends, share in self.shares.items():
            key = (self.units.of(ends[0]), self.units.of(ends[1]), not any(map(self._stays_low, ends)))
            total, elements = merged.get(key, (0.0, 0))
            merged[key] = total + share, elements + self.elements[ends]
        return [
            Link(source=source, reader=reader, removable=removable, share=share, elements=elements)
            for (source, reader, removable), (share, elements) in merged.items()
        ]

    def _stays_low(self, node: ir.Node | None) -> bool:
        choice = self.plan.nodes.get(name_of(node)) if node is not None and not self.units.of(node) else None
        return choice is not None and choice.precision != "fp32"

    def _node_errors(self) -> list[NodeError]:
        rows = []
        for node in self.units.nodes:
            error, exact = self._error(node.outputs[0]), self.seen.exact.get(name_of(node.outputs[0]))
            if error is not None and exact is not None and not moves_only(node) and name_of(node) in self.plan.nodes:
                relative = (_power(error) / (_power(exact.values) or np.inf)) ** 0.5
                broken, blame = self._is_broken(node), self.by_node.get(node, 0.0) if self.shares else None
                rows.append(
                    NodeError(
                        node=name_of(node),
                        op=node.op_type,
                        relative_error=None if broken else relative,
                        blame=blame,
                        sums=self.sums.get(name_of(node)),
                    )
                )
        return rows


def _averaged_input(node: ir.Node, sources: list[_Operand]) -> int | None:
    """For a product with Softmax weights that is summed, the position of the other input."""
    sums = op_of(node) in ("MatMul", "Einsum") or any(_summed_product(user) is node for user in node.successors())
    weights = [_is_softmax(source.value) for source in sources]
    return weights.index(False) if sums and sorted(weights) == [False, True] else None


def _summed_product(node: ir.Node) -> ir.Node | None:
    """The Mul of a weighted average that is written as a Mul and a ReduceSum."""
    product = operands(node)[0].producer() if op_of(node) == "ReduceSum" and precision_of(node.outputs[0]) else None
    return product if product and op_of(product) == "Mul" and any(map(_is_softmax, operands(product))) else None


def _is_softmax(value: ir.Value) -> bool:
    maker = value.producer()
    while maker is not None and moves_only(maker) and operands(maker):
        maker = operands(maker)[0].producer()
    return op_of(maker) == "Softmax"
