"""Replaces a model's weights with random ones, so that it can be shared."""

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from orchestrator.graph.values import op_of, read_tensor
from orchestrator.samples.store import Array

_TAKE_SETTINGS = ("Resize", "Upsample", "OneHot")
_QUANTISED = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT4, ir.DataType.UINT4)


def scramble(model: ir.Model, seed: int) -> None:
    """Single numbers, shapes, indices and resizing scales stay: they are part of the graph's design."""
    rng = np.random.default_rng(seed)
    for value in model.graph.initializers.values():
        tensor = value.const_value
        setting = any(op_of(node) in _TAKE_SETTINGS and index for node, index in value.uses())
        if tensor is None or tensor.size < 2 or setting:
            continue
        if tensor.dtype.is_floating_point() or tensor.dtype in _QUANTISED:
            value.const_value = ir.Tensor(_alike(read_tensor(tensor), rng), tensor.dtype, name=value.name)
    # Exporters note source files and stack traces.
    model.doc_string = model.graph.doc_string = None
    for owner in (model, model.graph):
        owner.metadata_props.clear()
    for node in model.graph.all_nodes():
        node.doc_string = None
        node.metadata_props.clear()


def _alike(array: Array, rng: Generator) -> Array:
    """Of the same mean, spread and range, so that variances stay positive and overflows stay likely."""
    numbers = array.astype(np.float64)
    finite = np.isfinite(numbers)
    if finite.any():
        real = numbers[finite]
        numbers[finite] = rng.normal(real.mean(), real.std(), real.size).clip(real.min(), real.max())
    return numbers.astype(array.dtype)
