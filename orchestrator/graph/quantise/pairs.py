"""Writes Q/DQ pairs into a typed graph: symmetric, with a scale for each activation and each channel of weights."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Precision
from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.quantise.eligible import PRODUCTS, channel_axis
from orchestrator.graph.quantise.scales import LIMITS, Scales
from orchestrator.graph.quantise.sites import Site, Sites
from orchestrator.graph.values import Editor, inputs_of, name_of, op_of, read_tensor

OPSETS: dict[Precision, int] = {"int8": 13, "fp8": 19}
"""The least that has each type with a scale for each channel."""
_LOW_SCALES_OPSET = 19
_DTYPES: dict[Precision, ir.DataType] = {"int8": ir.DataType.INT8, "fp8": ir.DataType.FLOAT8E4M3FN}
_FLOAT = ir.DataType.FLOAT
_FP8_ROOM = 8
_MOST_SUM = 60_000


def insert_pairs(model: ir.Model, sites: Sites, scales: Scales | None) -> None:
    """`sites` were found before the model was typed, while its tensors had the names that `scales` knows."""
    if not sites:
        return
    if scales is None:
        raise ValueError("a plan with INT8 or FP8 nodes needs scales")
    for precision in {site.precision for site in sites.values()}:
        if opset_of(model) < OPSETS[precision]:
            raise InputError(
                f"{precision.upper()} needs opset {OPSETS[precision]}, and this graph has {opset_of(model)}.",
                "Export the model at a later opset. FP8 also needs TensorRT 10 or later, in mode strongly-typed.",
            )
    writer = _Writer(model, scales)
    for (node, index), site in sites.items():
        node.replace_input_with(index, writer.rounded(node, index, site))


def scale_for(magnitude: NDArray[Any], precision: Precision, dtype: ir.DataType) -> NDArray[Any]:
    """A positive, finite scale of type `dtype` under which `magnitude` is still in range."""
    # FP8 is as fine under any scale, so it need not use subnormal ones, which are coarse.
    least = 2.0**-24 if dtype == ir.DataType.FLOAT16 and precision == "int8" else float(dtype.tiny)
    exact = np.where(magnitude > 0, magnitude.astype(np.float64), 1.0) / LIMITS[precision]
    exact = np.clip(exact, least, float(dtype.max))
    scale = np.asarray(exact, dtype.numpy())
    return np.where(scale < exact * 0.999, np.nextafter(scale, np.asarray(dtype.max, scale.dtype)), scale)


def weight_magnitudes(weights: NDArray[Any], axis: int | None) -> NDArray[Any]:
    others = tuple(index for index in range(weights.ndim) if index != axis)
    return np.asarray(np.abs(weights.astype(np.float32, copy=False)).max(axis=others, initial=0))


def _bounding_magnitudes(node: ir.Node, index: int, weights: NDArray[Any], axis: int | None) -> NDArray[Any]:
    """The magnitudes under which no sum of FP8 products passes FP16's limit before it is scaled.

    A kernel may store such sums in the scale's type. FP8 is a floating type, so using less of its range costs little.
    """
    sizes = np.abs(weights.astype(np.float32, copy=False))
    if axis is not None:
        sums = sizes.sum(axis=tuple(other for other in range(sizes.ndim) if other != axis))
    elif op_of(node) == "MatMul":
        sums = sizes.sum(axis=-2 if index == 1 and sizes.ndim > 1 else -1).max(initial=0)
    else:
        sums = max(sizes.sum(axis=(0, *range(2, sizes.ndim))).max(initial=0), sizes.sum(axis=1).max(initial=0))
    return np.asarray(sums * LIMITS["fp8"] ** 2 / _FP8_ROOM / _MOST_SUM)


class _Writer:
    def __init__(self, model: ir.Model, scales: Scales) -> None:
        self.editor, self.scales = Editor(model), scales
        self.fp32_only = opset_of(model) < _LOW_SCALES_OPSET
        self.pairs: dict[tuple[ir.Value, Site], ir.Value] = {}

    def rounded(self, node: ir.Node, index: int, site: Site) -> ir.Value:
        """What the node is to read. Readers of an activation share a pair; TensorRT 8 lets no weights be shared."""
        value = inputs_of(node)[index]
        bounded = site.precision == "fp8" and value.dtype == ir.DataType.FLOAT16
        if value.const_value is not None:
            axis, weights = channel_axis(node, index), read_tensor(value.const_value)
            magnitudes = weight_magnitudes(weights, axis)
            if bounded and op_of(node) in PRODUCTS:
                magnitudes = np.asarray(np.maximum(magnitudes, _bounding_magnitudes(node, index, weights, axis)))
            nodes = self._pair(value, site.precision, magnitudes, axis)
            self.editor.graph.insert_before(node, nodes)
            return nodes[-1].outputs[0]
        if (value, site) not in self.pairs:
            widest = max(self.scales.tensors[name].magnitude(site.precision) for name in site.tensors)
            magnitude = np.asarray(widest * (_FP8_ROOM if bounded else 1))
            self.pairs[value, site] = self.editor.after(value, *self._pair(value, site.precision, magnitude, None))
        return self.pairs[value, site]

    def _pair(self, value: ir.Value, precision: Precision, magnitude: NDArray[Any], axis: int | None) -> list[ir.Node]:
        name, outer, low = name_of(value), value.dtype or _FLOAT, _DTYPES[precision]
        inner = _FLOAT if self.fp32_only else outer
        scale = self.editor.constant(f"{name}_scale", ir.Tensor(scale_for(magnitude, precision, inner), inner))
        zero = self.editor.constant(f"{name}_zero", ir.Tensor(np.zeros(magnitude.shape, low.numpy()), low))
        along = {} if axis is None else {"axis": axis}
        steps: list[tuple[str, str, ir.DataType, list[ir.Value], dict[str, int]]] = [
            ("QuantizeLinear", precision, low, [scale, zero], along),
            ("DequantizeLinear", "dequantised", inner, [scale, zero], along),
        ]
        if inner != outer:
            steps.insert(0, ("Cast", "wide", inner, [], {"to": int(inner)}))
            steps.append(("Cast", "narrow", outer, [], {"to": int(outer)}))
        nodes: list[ir.Node] = []
        for op, suffix, dtype, parameters, attributes in steps:
            source = nodes[-1].outputs[0] if nodes else value
            nodes.append(self.editor.node(op, [source, *parameters], f"{name}_{suffix}", dtype, **attributes))
            nodes[-1].outputs[0].shape = value.shape
        return nodes
