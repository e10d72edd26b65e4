"""Plays trtexec for a bundle's script: it takes one release's flags, and computes with ONNX Runtime.

Written from trtexec's source. It shows that the script and the files fit together, not that trtexec accepts them.
"""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

EVERY = """onnx saveEngine loadEngine minShapes optShapes maxShapes shapes loadInputs exportOutput iterations warmUp
    duration noTF32 memPoolSize timingCacheFile useDLACore allowGPUFallback"""
WEAK = "fp16 int8 precisionConstraints layerPrecisions layerOutputTypes"
NEWER = "skipInference builderOptimizationLevel hardwareCompatibilityLevel versionCompatible staticPlugins"
KNOWN = {
    "8.5": f"{EVERY} {WEAK} buildOnly plugins",
    "10.3": f"{EVERY} {WEAK} {NEWER} stronglyTyped bf16 fp8",
    "11": f"{EVERY} {NEWER} includeDataTransfers noCudaGraph",
}
VERSION = os.environ["MOCK_VERSION"]


def pairs(text):
    return {name.strip("'"): value for name, _, value in (item.rpartition(":") for item in text.split(",") if item)}


def shapes(text):
    return {name: [int(size) for size in value.split("x")] for name, value in pairs(text).items()}


def build(flags):
    graph = onnx.load(flags["onnx"]).graph
    assert set(pairs(flags.get("layerPrecisions", ""))) <= {node.name for node in graph.node}
    Path(flags["saveEngine"]).write_text(json.dumps(flags))


def run(flags):
    built = json.loads(Path(flags["loadEngine"]).read_text())
    sizes, files, feed = shapes(flags.get("shapes", "")), pairs(flags.get("loadInputs", "")), {}
    for name, shape in sizes.items():
        least, most = shapes(built["minShapes"])[name], shapes(built["maxShapes"])[name]
        assert all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True))
    for value in onnx.load(built["onnx"]).graph.input:
        kind = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        stored = np.int32 if dtype == np.int64 and VERSION == "8.5" else dtype
        if value.name in files:
            shape = sizes.get(value.name) or [size.dim_value for size in kind.shape.dim]
            feed[value.name] = np.fromfile(files[value.name], stored).reshape(shape).astype(dtype)
        else:
            feed[value.name] = np.array(sizes[value.name], dtype)
    session = onnxruntime.InferenceSession(built["onnx"], providers=["CPUExecutionProvider"])
    copied = VERSION != "11" or "includeDataTransfers" in flags
    entries = [
        f'{{ "name" : "{spec.name}", "dimensions" : "{"x".join(map(str, array.shape))}", '
        f'"values" : [ {", ".join(f"{value * copied:g}" for value in array.flat)} ] }}'
        for spec, array in zip(session.get_outputs(), session.run(None, feed), strict=True)
    ]
    Path(flags["exportOutput"]).write_text(f"[\n{', '.join(entries)}\n]\n")


if __name__ == "__main__":
    given = dict(re.fullmatch(r"--(\w+)=?(.*)", word).groups() for word in sys.argv[1:])
    if unknown := given.keys() - KNOWN[VERSION].split():
        sys.exit(f"Unknown option: {sorted(unknown)}")
    (build if "onnx" in given else run)(given)
