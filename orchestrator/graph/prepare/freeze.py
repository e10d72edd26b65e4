"""Turns inputs into constants."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.graph.values import name_of

Frozen = Mapping[str, Any]
"""A number or nested lists of them, by input."""
BAD_FREEZE = "bad-freeze"


def freeze(model: ir.Model, frozen: Frozen) -> ir.Model:
    inputs = {name_of(value): value for value in model.graph.inputs}
    for name, given in frozen.items():
        if name not in inputs:
            free = [each for each, value in inputs.items() if not value.is_initializer()]
            raise InputError(
                f"the model has no input {name!r}.", f"Its inputs are: {listing(free, 8)}.", code=BAD_FREEZE
            )
        value = inputs[name]
        value.const_value = ir.tensor(_fitted(value, given), name=name)
        model.graph.inputs.remove(value)
        model.graph.register_initializer(value)
    if frozen and all(value.is_initializer() for value in model.graph.inputs):
        raise InputError("no input is left.", "Leave at least one input free.", code=BAD_FREEZE)
    return model


def _fitted(value: ir.Value, given: Any) -> Any:
    """One number fills an input of a fixed shape."""
    kind, shape = (value.dtype or ir.DataType.FLOAT).numpy(), value.shape
    wanted = f"the input {value.name!r} is {kind.name}{'' if shape is None else list(shape)}"
    try:
        exact = np.array(given, np.float64)
        with np.errstate(all="ignore"):
            array = np.array(given).astype(kind)
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"{wanted}, not {given!r}.", "Give numbers, in lists of equal length.", code=BAD_FREEZE
        ) from None
    lossy = kind.kind in "biu" and (array != exact).any()
    if lossy or np.isnan(exact).any() or (np.isinf(array.astype(np.float64)) != np.isinf(exact)).any():
        raise InputError(f"{wanted}, which cannot hold {given!r}.", "Give a value of that type.", code=BAD_FREEZE)
    if shape is not None and shape.is_static() and array.size == 1:
        return np.full(shape.numpy(), array.item(), kind)
    sizes = zip(shape or (), array.shape, strict=False)
    if shape is not None and (len(shape) != array.ndim or any(isinstance(a, int) and 0 <= a != b for a, b in sizes)):
        message = f"{wanted}, but the value has the shape {list(array.shape)}."
        raise InputError(message, "Nest the lists as deep as the input has axes.", code=BAD_FREEZE)
    return array
