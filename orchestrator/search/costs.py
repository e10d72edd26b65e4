"""A rough guess at what more precision costs in each place, in microseconds. It only orders candidates.

The rates are from transformers and ResNet-50 on an H200.
"""

import math
from collections.abc import Mapping

import onnx_ir as ir

from orchestrator.graph.emulation.products import LEAST_FUSED_WIDTH
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.plan import FP32_LEVEL, SUMS_LEVEL, Choice
from orchestrator.graph.shapes import Shapes
from orchestrator.graph.values import inputs_of, name_of, op_of
from orchestrator.search.units import Units

_PER_ELEMENT = 1e-6  # two more bytes at 2 TB/s
_PER_FLOP = 4e-9
_PER_NODE = 0.02  # keeps the plan short where nothing else decides
_PER_HEAVY_NODE = 1.0
_PER_CAST = 0.05
_SUMS_SHARE, _WIDENED_SHARE = 0.04, 0.9
"""Of what FP32 costs a product."""
_PER_UNFUSED_SCORE = 3e-6
_WIDE_HEAD, _PER_WIDE_SCORE = 64, 1e-5
"""With wider heads, FP32 sums make the fused kernel several times slower."""


class Costs:
    """A step is a unit in FP32, a group with FP32 sums, or an attention that loses its fused kernel."""

    def __init__(self, units: Units, shapes: Shapes) -> None:
        self._units, summers = units, units.planner.summers
        self.of_step = dict.fromkeys([*units.members, *units.summed], 0.0)
        self.needs: list[tuple[str, str]] = []
        """Pairs of a step and another that it brings with it."""
        self.cheap_sums = [group for group, nodes in units.summed.items() if not summers.is_widened(nodes[0])]
        for unit, nodes in units.members.items():
            for node in nodes:
                cost = node_cost(node, shapes)
                if node in units.planner.tables:  # Bytes in the engine count like bytes that are read.
                    cost += _elements(inputs_of(node)[0], shapes) * _PER_ELEMENT
                if group := units.group_of.get(node):
                    self.of_step[group] += (
                        part := cost * (_WIDENED_SHARE if summers.is_widened(node) else _SUMS_SHARE)
                    )
                    self.needs.append((unit, group))
                    cost -= part
                self.of_step[unit] += cost
        for first, *_, last in summers.attentions:
            scores, width = (
                _elements(first.outputs[0], shapes),
                math.prod(shapes.get(name_of(last.outputs[0]), ())[-1:]),
            )
            if width > _WIDE_HEAD and (group := units.group_of.get(first)):
                self.of_step[group] += scores * _PER_WIDE_SCORE
                self.cheap_sums = [other for other in self.cheap_sums if other != group]
            elif width >= LEAST_FUSED_WIDTH:
                self.of_step[unfused := f"unfused {first.name}"] = scores * _PER_UNFUSED_SCORE
                self.needs += [(end, unfused) for node in (first, last) if (end := units.of(node))]

    def steps(self, choices: Mapping[str, Choice]) -> set[str]:
        """Those that these choices have taken."""

        def at(level: int, nodes: list[ir.Node]) -> bool:
            return all(node.name in choices and choices[name_of(node)].level >= level for node in nodes)

        taken = {unit for unit, nodes in self._units.members.items() if at(FP32_LEVEL, nodes)}
        taken |= {group for group, nodes in self._units.summed.items() if at(SUMS_LEVEL, nodes)}
        return taken | {other for step, other in self.needs if step in taken and other not in self._units.summed}

    def of(self, choices: Mapping[str, Choice]) -> float:
        taken = self.steps(choices)
        taken |= {other for step, other in self.needs if step in taken}
        return sum(cost for step, cost in self.of_step.items() if step in taken)


def node_cost(node: ir.Node, shapes: Shapes) -> float:
    written = _elements(node.outputs[0], shapes)
    if op_of(node) not in HEAVY:
        return _PER_NODE + written * _PER_ELEMENT
    moved = written + sum(_elements(value, shapes) for value in inputs_of(node))
    return _PER_HEAVY_NODE + flops(node, shapes) * _PER_FLOP + moved * _PER_ELEMENT


def cast_cost(elements: int) -> float:
    return _PER_CAST + elements * _PER_ELEMENT if elements else 0.0


def flops(node: ir.Node, shapes: Shapes) -> float:
    if op_of(node) not in HEAVY or len(node.inputs) < 2:
        return 0.0
    data, weight = (shapes.get(name_of(value), ()) for value in inputs_of(node)[:2])
    depth = math.prod(weight[1:]) if "Conv" in op_of(node) else math.prod(data[-1:])
    return 2.0 * _elements(node.outputs[0], shapes) * depth


def _elements(value: ir.Value, shapes: Shapes) -> int:
    return math.prod(shapes.get(name_of(value), ()))
