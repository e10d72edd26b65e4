"""A rough guess at what FP32 costs in each place, in microseconds. It only orders candidates; engines are timed."""

import math

import onnx_ir as ir

from orchestrator.graph.ops import HEAVY
from orchestrator.graph.shapes import Shapes
from orchestrator.graph.values import inputs_of, name_of, op_of
from orchestrator.search.units import Units

_PER_ELEMENT = 1e-6  # two more bytes at 2 TB/s
_PER_FLOP = 2.5e-9  # 200 TFLOP/s in place of 400
_PER_NODE = 0.02  # keeps the plan short where nothing else decides
_PER_HEAVY_NODE = 1.0
_PER_CAST = 0.05


def unit_costs(units: Units, shapes: Shapes) -> dict[str, float]:
    return {unit: sum(node_cost(node, shapes) for node in nodes) for unit, nodes in units.members.items()}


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
