"""A user's program that calls engines. `test_serving.py` starts it, on the stand-in and on a real GPU."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import orchestrator
from orchestrator.samples.store import read_folder


class Dlpack:
    """Another library's tensor, which speaks only this."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Interface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


def on_gpu(x):
    """With only the engine to hand: it makes a GPU tensor of its input once any input is there."""
    return engine(x=x, bias=bias)["copy"]


def refused(words, *arguments, **named):
    with pytest.raises(orchestrator.TrtRecipeError, match=words):
        engine(*arguments, **named)


folder = Path(sys.argv[1])
engine = orchestrator.Engine(folder / "artifacts/tiny/model.engine")
assert [(spec.name, spec.dtype, spec.shape) for spec in engine.inputs] == [
    ("x", "float32", ["?", 64]),
    ("bias", "float32", [64]),
]
samples, seen = (list(read_folder(Path(name))) for name in sys.argv[2:4])
outputs = [engine(sample) for sample in samples]
assert len(outputs) == 3
for ours, theirs in zip(outputs, seen, strict=True):
    np.testing.assert_equal(ours, theirs)

x, offsets, y = samples[0]["x"], samples[0]["bias"], seen[0]["y"]
refused(r"no input 'z'.*lacks the input 'x'", z=x, bias=offsets)
refused("'x' is float64, but the engine takes float32", x=x.astype(float), bias=offsets)
refused(r"'x' has the shape \[4, 3\], but the engine takes \[-1, 64\]", x=x[:, :3], bias=offsets)
refused(r"x is \[40, 64\], outside", x=np.tile(x, (10, 1)), bias=offsets)
refused("by name", x)
np.testing.assert_equal(engine(x=np.asfortranarray(x), bias=offsets.tolist())["y"], y)

from orchestrator.engine.child.cuda_driver import CudaDriver  # noqa: E402

gpu = CudaDriver()
gpu.activate()
layout = {"data": (gpu.allocate(256), False), "shape": (64,), "typestr": "<f4", "version": 3, "stream": gpu.stream}
gpu.upload(layout["data"][0], offsets)
bias = type("Tensor", (), {"__cuda_array_interface__": layout})()
there = on_gpu(x)
held = [engine(x=form(there), bias=bias)["y"] for form in (Dlpack, Interface, lambda array: array)]
assert len({array.address for array in held}) == 3
for array in held:
    np.testing.assert_equal(array.numpy(), y)
assert engine(x=Dlpack(on_gpu(x[:0])), bias=bias)["y"].numpy().shape == (0, 64)
assert len({engine(x=there, bias=bias)["y"].address for _ in range(20)}) == 1
refused("not contiguous", x=Interface(there, strides=(4, 16)), bias=bias)
refused("'x' is int32", x=Interface(there, typestr="<i4"), bias=bias)
askew = Interface(there, data=(there.address + 4, False), shape=(1, 64))
np.testing.assert_equal(engine(x=askew, bias=bias)["copy"].numpy()[0], x.ravel()[1:65])

capsule, address = there.__dlpack__(), there.address
del there, askew
gc.collect()
assert address not in [array.address for array in [on_gpu(x) for _ in range(4)]], "the capsule lost its memory"

with ThreadPoolExecutor(3) as pool:
    np.testing.assert_equal(list(pool.map(engine, samples * 3)), seen * 3)
engine.close()
refused("closed", samples[0])
np.testing.assert_equal(np.asarray(held[0]), y)
print("done")
