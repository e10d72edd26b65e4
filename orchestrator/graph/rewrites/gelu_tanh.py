"""GPUs have an instruction for tanh, and compute erf by a long FP32 polynomial.

The coefficients minimise the largest error, which is 0.00006. PyTorch's own tanh form is off by up to 0.00047.
"""

import math

import onnx_ir as ir

from orchestrator.graph.patterns import Match, Pattern, matches
from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.rewrites.rewrite import NodeRewrite
from orchestrator.graph.values import inputs_of, op_of, precision_of, scalar
from orchestrator.graph.writer import Writer

_LINEAR, _CUBIC, _QUINTIC = 0.79774327, 0.03675584, -0.00031162
_SATURATED = 6.0
"""Beyond it tanh is 1 in FP32, and the polynomial would soon turn back."""


def _half(whole: Pattern) -> Pattern:
    return [("Mul", whole, 0.5), ("Div", whole, 2)]


_ERF: Pattern = ("Erf", [("Div", "x", "divisor"), ("Mul", "x", "factor")])
_GATE: Pattern = ("Add", _ERF, 1)
_NORMAL: Pattern = [_half(_GATE), ("Add", _half(_ERF), 0.5)]
_GELU: Pattern = [_half(("Mul", "x", _GATE)), ("Mul", _half("x"), _GATE), ("Mul", "x", _NORMAL)]


class GeluTanh(NodeRewrite):
    """GELU is computed with tanh in place of erf."""

    name = "gelu_tanh"
    example = """(float[4,50] x) => (float[4,50] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        scaled = Div(x, root)  error = Erf(scaled)  gate = Add(error, one)
        twice = Mul(x, gate)  y = Mul(twice, half) }"""
    approximates = True

    def accepts(self, node: ir.Node) -> bool:
        exact = op_of(node) == "Gelu" and node.attributes.get_string("approximate", "none") == "none"
        return (exact or _spelled_out(node) is not None) and precision_of(node.outputs[0]) is not None

    def covers(self, site: ir.Node) -> list[ir.Node]:
        return list(match.nodes) if (match := _spelled_out(site)) else [site]

    def write(self, w: Writer, node: ir.Node) -> ir.Value:
        x = match.values["x"] if (match := _spelled_out(node)) else inputs_of(node)[0]
        if (dtype := node.outputs[0].dtype) is not None and dtype != x.dtype:  # Patterns look through Casts.
            x = w.cast(x, dtype)
        # In TensorRT 8, a Clip would end the fused region.
        bounded = w.Min(w.Max(x, w.weights(-_SATURATED)), w.weights(_SATURATED))
        square, slope = w.Mul(bounded, bounded), w.weights(_QUINTIC)
        for coefficient in (_CUBIC, _LINEAR):
            slope = w.Add(w.Mul(square, slope), w.weights(coefficient))
        half = w.Mul(x, w.weights(0.5))
        return w.Add(w.Mul(half, w.Tanh(w.Mul(bounded, slope))), half)


def _spelled_out(node: ir.Node) -> Match | None:
    for match in matches(_GELU, node.outputs[0]) if op_of(node) in ("Mul", "Div") else ():
        x, power = match.values["x"], -1 if "divisor" in match.values else 1
        number = match.values["divisor" if power < 0 else "factor"]
        fits = all(len(sizes(each)) <= len(sizes(x)) for each in (number, *match.numbers))
        floats = all(precision_of(each.outputs[0]) for each in match.nodes)
        if fits and floats and math.isclose((scalar(number) or 1) ** power, 0.5**0.5, rel_tol=1e-3):
            return match
    return None
