"""Seeded random samples."""

import math
import zlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.core.tensors import Profile, TensorSpec
from orchestrator.recipe.patterns import by_name, choice_for
from orchestrator.recipe.sources import RandomData
from orchestrator.samples.arrays import check_size
from orchestrator.samples.fit import is_float, usual_shape
from orchestrator.samples.pending import Pending, named
from orchestrator.samples.store import Array, Tensors


def random_samples(
    data: RandomData, specs: Sequence[TensorSpec], profiles: Sequence[Profile], batch: int
) -> list[Pending]:
    names = [spec.name for spec in specs]
    if unknown := [key for key in data.ranges if not by_name({key: True}, names)]:
        raise InputError(f"random.ranges names '{unknown[0]}', which is no input.", f"Use {listing(names, 8)}.")
    shapes = {spec.name: usual_shape(spec, profiles, batch) for spec in specs}
    check_size(4 * sum(math.prod(shape) for shape in shapes.values()), "A random sample")
    sizes = profiles[0].values if profiles else {}

    def draw(number: int) -> Tensors:
        tensors = {spec.name: _uniform(data, number, spec, shapes[spec.name]) for spec in specs}
        for name in (sizes.keys() & tensors.keys()) - data.ranges.keys():
            tensors[name] = np.resize(sizes[name].opt, shapes[name])
        return tensors

    labels = [f"random #{number + 1}" for number in range(data.count)]
    return [named(label, label, partial(draw, number), specs, cast=True) for number, label in enumerate(labels)]


def _uniform(data: RandomData, number: int, spec: TensorSpec, shape: list[int]) -> Array:
    """Made from the generator's raw bits, which unlike its distributions are the same in every NumPy."""
    bits = np.random.PCG64([data.seed, number, zlib.crc32(spec.name.encode())]).random_raw(math.prod(shape))
    unit = (bits >> np.uint64(11)) * 2.0**-53
    low, high = choice_for(data.ranges, spec.name) or (0.0, 1.0)
    if is_float(spec.dtype):
        return np.reshape(low * (1 - unit) + high * unit, shape)
    first, last = math.ceil(low), math.floor(high)
    if first > last:
        raise InputError(f"Input '{spec.name}' takes integers, and none lies in [{low}, {high}].", "Widen the range.")
    return np.reshape(float(first) + np.floor(unit * (float(last) - first + 1)), shape)
