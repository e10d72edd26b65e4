"""Which elements of an output count."""

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.recipe.acceptance import Mask
from orchestrator.samples.store import Array, Tensors


def select(mask: Mask, output: str, reference: Tensors, inputs: Tensors) -> Array:
    """True where an element counts. The candidate has no say, so it cannot hide its own errors."""
    name, source = (mask.input, inputs) if mask.input is not None else (mask.output, reference)
    if name is not None and name not in source:
        raise InputError(f"the mask '{name}' is missing.", "Name one of the model's inputs or outputs under `mask`.")
    values = np.abs(reference[output].astype(np.float64)) if name is None else source[name].astype(np.float64)
    keep = values != 0 if mask.above is None and mask.below is None else np.ones(values.shape, bool)
    if mask.above is not None:
        keep &= values > mask.above
    if mask.below is not None:
        keep &= values < mask.below
    return _spread(np.asarray(keep), reference[output].shape, name or output)


def _spread(keep: Array, shape: tuple[int, ...], name: str) -> Array:
    """Repeat a mask along the axes that it lacks: the last (tokens), the second (images) or the first."""
    ones = (1,) * (len(shape) - keep.ndim)
    for padded in (keep.shape + ones, keep.shape[:1] + ones + keep.shape[1:], ones + keep.shape):
        if len(padded) == len(shape) and all(size in (1, full) for size, full in zip(padded, shape, strict=True)):
            return np.broadcast_to(keep.reshape(padded), shape)
    raise InputError(
        f"the mask '{name}' has shape {list(keep.shape)}, which does not fit {list(shape)}.",
        "Use a mask with the output's shape, or with that shape less its channel axis.",
    )
