"""Which products run on tensor cores, and in what order they sum. Measured on engines of single nodes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.blocks.attention import match_attention
from orchestrator.graph.ops import RESHAPERS
from orchestrator.graph.values import behind, inputs_of, op_of

TERMS_A_STEP = 16
_FEW = 4
"""With no more channels in a group, or terms in a sum, plain arithmetic does the work."""
_CHANNELS_A_PASS = 64
_SMALL_FILTER = 9
LEAST_FUSED_WIDTH = 16


class Factors(NamedTuple):
    """The axis of each operand that is summed over. None is a MatMul's last but one."""

    left: int
    right: int | None
    weighted: bool = False
    """The left operand is a Softmax's, so most terms may be too small to move the sum."""


class Filter(NamedTuple):
    steps: int
    first_half: NDArray[Any]
    """1 for the weights that are summed first, in a shape that spreads over them."""


def on_tensor_cores(node: ir.Node) -> bool:
    """As far as the graph's fixed sizes tell."""
    if op_of(node) in ("Conv", "ConvTranspose"):
        shape = _fixed(inputs_of(node)[1])
        return shape is not None and (node.attributes.get_int("group", 1) == 1 or shape[1] > _FEW)
    if (factors := factors_of(node)) is None:
        return False
    left, right = inputs_of(node)[:2]
    sizes = [_size(left, factors.left), _size(right, -2 if factors.right is None else factors.right)]
    depth = next((size for size in sizes if size is not None), math.inf)
    return depth > _FEW and math.prod(_fixed(left) or [0]) != depth


def sums_of(node: ir.Node) -> Factors | Filter | None:
    """For a product in FP16. None where its sums are FP32 anyway, as those of a ConvTranspose are."""
    if not on_tensor_cores(node):
        return None
    shape = _fixed(inputs_of(node)[1])
    return _filter(shape[1], shape[2:]) if op_of(node) == "Conv" and shape else factors_of(node)


def may_fuse(attention: Sequence[ir.Node]) -> bool:
    """Whether TensorRT makes one kernel of these nodes, as far as the graph's fixed sizes tell."""
    return bool(attention) and (_size(attention[-1].outputs[0], -1) or math.inf) >= LEAST_FUSED_WIDTH


def factors_of(node: ir.Node) -> Factors | None:
    if op_of(node) == "MatMul":
        return Factors(-1, None, _averages(node))
    if op_of(node) == "Gemm":
        return Factors(1 - node.attributes.get_int("transA", 0), node.attributes.get_int("transB", 0))
    if op_of(node) != "Einsum" or len(node.inputs) != 2:
        return None
    operands, _, result = node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    left, right = (term.replace("...", ".") for term in operands.split(","))
    summed = [one for one in left if one not in f"{result}." and left.count(one) == right.count(one) == 1]
    return Factors(_axis(left, summed[0]), _axis(right, summed[0])) if summed else None


def _averages(node: ir.Node) -> bool:
    """Outside a fused attention, which also rescales its sums as it goes."""
    weights, values = inputs_of(node)
    source = behind(weights, RESHAPERS).producer()
    if source is None or op_of(source) != "Softmax" or len(values.shape or ()) < 2:
        return False
    return not may_fuse(match_attention(source))


def _axis(term: str, label: str) -> int:
    position = term.index(label)
    return position - len(term) if "." in term[:position] else position


def _filter(channels: int, window: list[int]) -> Filter | None:
    """Each tap takes whole steps, however few its channels; only a small filter on a picture is packed."""
    taps = math.prod(window)
    packed = channels <= _FEW and taps <= _SMALL_FILTER
    steps = math.ceil(taps * _FEW / TERMS_A_STEP) if packed else taps * math.ceil(channels / TERMS_A_STEP)
    by_taps = taps > 1 and channels <= _CHANNELS_A_PASS
    shape = [1, *window] if by_taps else [channels, *[1] * len(window)]
    first = np.arange(math.prod(shape)) < math.prod(shape) // 2
    return Filter(steps, first.reshape(shape).astype(np.float32)) if steps > 1 else None


def _fixed(value: ir.Value) -> list[int] | None:
    return list(value.shape.numpy()) if value.shape is not None and value.shape.is_static() else None


def _size(value: ir.Value, axis: int) -> int | None:
    size = value.shape[axis] if value.shape is not None and -len(value.shape) <= axis < len(value.shape) else None
    return size if isinstance(size, int) else None
