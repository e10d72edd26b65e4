"""Measures how conversion scales with the number of nodes, and conversion and `run` with the size of the weights.

python benchmarks/scale.py [--gigabytes 2.5] [--only size|nodes]

Each measurement runs in a process of its own, so that its peak memory is its own. Linux only. The large model needs
about six times its size in the temporary folder.
"""

import argparse
import json
import math
import multiprocessing
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

from orchestrator.graph.files import save_model
from orchestrator.graph.plan import Policy
from orchestrator.graph.precision.lower import typed_graph
from orchestrator.graph.precision.planner import Planner
from orchestrator.graph.prepare.normalise import prepare_file

SMALL, LARGE = 5_000, 50_000
WIDTH = 8
EXAMPLE = Path(__file__).parents[1] / "recipes" / "unimatch.yaml"
WARM_RUNS = 9
Step = Callable[[str, str], list[onnx.NodeProto]]


def write_large_model(folder: Path, size: int, layers: int = 4) -> Path:
    """A chain of MatMuls from `x` to `y`, both [1, width], whose external weights take at least `size` bytes."""
    width = math.ceil(math.sqrt(size / layers / 4))
    rng, weights, nodes = np.random.default_rng(0), [], []
    names = ["x", *(f"h{index}" for index in range(1, layers)), "y"]
    with (folder / "weights.bin").open("wb") as file:
        for index in range(layers):
            weight = onnx.TensorProto(name=f"w{index}", data_type=onnx.TensorProto.FLOAT, dims=[width, width])
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": 4 * width**2}.items():
                weight.external_data.add(key=key, value=str(value))
            for _ in range(width):
                file.write(((rng.random(width, np.float32) - 0.5) * math.sqrt(12 / width)).tobytes())
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [names[index], weight.name], [names[index + 1]], f"layer{index}"))
    return _write(folder, nodes, weights, width)


def write_long_model(folder: Path, step: Step, count: int) -> Path:
    """Repeat `step` until the model has `count` nodes."""
    repeats = count // len(step("x", "y"))
    names = ["x", *(f"h{index}" for index in range(1, repeats)), "y"]
    nodes = [node for index in range(repeats) for node in step(names[index], names[index + 1])]
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-5), "mask": np.full(WIDTH, -1e9, np.float32)}
    constants |= {name: np.eye(WIDTH, dtype=np.float32) for node in nodes for name in node.input if name.endswith("_w")}
    return _write(folder, nodes, [numpy_helper.from_array(array, name) for name, array in constants.items()], WIDTH)


def transformer(x: str, y: str) -> list[onnx.NodeProto]:
    def node(op: str, inputs: str, output: str, **attributes: object) -> onnx.NodeProto:
        return helper.make_node(op, inputs.format(x=x, y=y).split(), [y + output], y + output, **attributes)

    return [
        node("ReduceMean", "{x}", "_m", axes=[-1]),
        node("Sub", "{x} {y}_m", "_d"),
        node("Pow", "{y}_d two", "_q"),
        node("ReduceMean", "{y}_q", "_v", axes=[-1]),
        node("Add", "{y}_v epsilon", "_e"),
        node("Sqrt", "{y}_e", "_r"),
        node("Div", "{y}_d {y}_r", "_n"),
        node("MatMul", "{y}_n {y}_w", "_p"),
        node("Softmax", "{y}_p", "_s"),
        node("Add", "{x} {y}_s", ""),
    ]


STEPS: dict[str, Step] = {
    "LayerNorm, MatMul and Softmax": transformer,
    "a chain of Casts": lambda x, y: [helper.make_node("Cast", [x], [y], to=onnx.TensorProto.FLOAT)],
    "a chain of masks, all of one name": lambda x, y: [helper.make_node("Add", [x, "mask"], [y], "add")],
    "a chain of function calls": lambda x, y: [helper.make_node("Step", [x], [y], domain="local")],
}


def _write(folder: Path, nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], width: int) -> Path:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width]) for name in "xy")
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(helper.make_graph(nodes, "scale", [x], [y], weights), opset_imports=opsets, ir_version=8)
    if any(node.domain for node in nodes):
        model.opset_import.add(domain="local", version=1)
        body = [helper.make_node("Tanh", ["x"], ["y"])]
        model.functions.append(helper.make_function("local", "Step", ["x"], ["y"], body, opsets))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def _convert(path: Path) -> tuple[float, int]:
    start = time.process_time()
    prepared = prepare_file(path)
    save_model(typed_graph(prepared.model, Planner(prepared.model, Policy()).plan()), path.parent / "converted")
    # Unlike ru_maxrss, this peak does not start from the parent's.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return time.process_time() - start, int(kilobytes) * 1024


def measure(write: Callable[..., Path], *arguments: object) -> tuple[float, int]:
    """CPU seconds and peak bytes of converting the model that `write` makes."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_convert, write(Path(folder), *arguments)).result()


def command(*words: object) -> tuple[float, int]:
    """Seconds and peak bytes of the real command, which must succeed. The peak is of it and its children together."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        child = psutil.Popen([sys.executable, "-m", "orchestrator", *map(str, words)], stdout=log, stderr=log)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (child, *child.children())))
            time.sleep(0.02)
        log.seek(0)
        if ended[1]:
            sys.exit(log.read().decode())
    return time.perf_counter() - started, max(peak, ended[2].ru_maxrss * 1024)


def warm_seconds(*words: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "orchestrator", *map(str, words)], capture_output=True, check=True)
    return time.perf_counter() - started


def measure_run(folder: Path, size: int) -> None:
    recipe, artifacts = folder / "large.yaml", folder / "artifacts"
    settings = {"version": 1, "model": {"path": write_large_model(folder, size).name}}
    settings["validation"] = {"samples": {"random": 2}}
    settings["acceptance"] = {"evidence": "best-available", "outputs": {"y": {"rel_l2": 0.01}}}
    recipe.write_text(json.dumps(settings))
    # No TensorRT has this version, so `build` stops after it has prepared, planned and written the typed graph.
    unbuilt = ["build", "--set", "target.runtime=tensorrt", "--set", "target.version=99"]
    for label, words in {"conversion": unbuilt, "whole run": ["run"]}.items():
        shutil.rmtree(artifacts, ignore_errors=True)
        seconds, peak = command(*words, recipe, "--artifacts", artifacts)
        print(f"{size / 1e9:g} GB, {label}: {seconds:.0f} s, peak {peak / 1e6:.0f} MB ({peak / size:.0%})", flush=True)
    runs = [("run", each, "--locked", "--artifacts", artifacts) for each in (recipe, EXAMPLE)]
    command(*runs[1])
    rounds = [[warm_seconds(*words) for words in runs] for _ in range(WARM_RUNS)]
    large, example = map(statistics.median, zip(*rounds, strict=True))
    print(f"warm run: {large:.2f} s, and the example's {example:.2f} s ({large / example:.2f} times)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.5)
    parser.add_argument("--only", choices=["size", "nodes"])
    given = parser.parse_args()
    if given.only != "nodes":
        with tempfile.TemporaryDirectory() as folder:
            measure_run(Path(folder), int(given.gigabytes * 1e9))
    for label, step in STEPS.items() if given.only != "size" else ():
        small, large = (measure(write_long_model, step, count)[0] for count in (SMALL, LARGE))
        print(
            f"{label}: {SMALL:,} nodes {small:.2f} s, {LARGE:,} {large:.1f} s ({large / small:.1f} times)", flush=True
        )


if __name__ == "__main__":
    main()
