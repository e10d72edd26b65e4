"""INT8 error beside ONNX Runtime's quantiser, and what calibration costs as the samples grow.

MODEL_DIR holds `model.onnx` and `samples/*.npz`. The first half of the samples calibrates, the second judges.
All errors are from CPU emulation, against the FP32 model.
"""

import argparse
import itertools
import logging
import multiprocessing
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import get_args

import numpy as np
import onnx_ir as ir
from onnxruntime import quantization as ortq

from orchestrator.core.choices import Quantisation
from orchestrator.core.tensors import Profile, Span
from orchestrator.engine.client import build_engine
from orchestrator.engine.jobs import BuildJob
from orchestrator.engine.options import BuildOptions
from orchestrator.graph.calibrate.measure import calibrate
from orchestrator.graph.calibrate.methods import Method
from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import open_session
from orchestrator.graph.files import load_model, save_model
from orchestrator.graph.plan import Policy
from orchestrator.graph.precision.lower import typed_graph
from orchestrator.graph.precision.planner import Planner
from orchestrator.graph.prepare.normalise import prepare_file
from orchestrator.graph.values import op_of
from orchestrator.samples.store import Array, Tensors, read_tensors, sample_paths

PEER_METHODS = {
    "minmax": (ortq.CalibrationMethod.MinMax, {}),
    "entropy": (ortq.CalibrationMethod.Entropy, {}),
    "percentile 99.999": (ortq.CalibrationMethod.Percentile, {"CalibPercentile": 99.999}),
    "percentile 99.99": (ortq.CalibrationMethod.Percentile, {"CalibPercentile": 99.99}),
}
CHOICES: dict[str, dict[str, object]] = {"fusing": {"placement": "fusing"}, "smoothed": {"smooth": True}}
PRODUCTS = ["Conv", "MatMul", "Gemm"]
PEER_PLACEMENTS = {
    "all operators": (None, []),
    "inputs of products only": (PRODUCTS, PRODUCTS),
}
TENSORRT_COMPATIBLE = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}


class Reader(ortq.CalibrationDataReader):
    def __init__(self, files: Sequence[Path]) -> None:
        self._feeds = map(read_tensors, files)

    def get_next(self) -> Tensors | None:
        return next(self._feeds, None)


def ours(path: Path, files: Sequence[Path], method: Method, **choices: object) -> ir.Model:
    scales, _ = calibrate(prepare_file(path, opset=19).model, lambda: map(read_tensors, files), method)
    model = prepare_file(path, opset=19).model
    policy = Policy(default="int8", quantisation=Quantisation.model_validate(choices))
    return typed_graph(model, Planner(model, policy).plan(), scales)


def peers(path: Path, files: Sequence[Path], scratch: Path) -> Iterator[tuple[str, ir.Model]]:
    for (name, (method, options)), (placement, (ops, float_outputs)) in itertools.product(
        PEER_METHODS.items(), PEER_PLACEMENTS.items()
    ):
        ortq.quantize_static(
            path,
            scratch / "peer.onnx",
            Reader(files),
            op_types_to_quantize=ops,
            per_channel=True,
            calibrate_method=method,
            calibration_providers=["CPUExecutionProvider"],
            extra_options=TENSORRT_COMPATIBLE | options | {"OpTypesToExcludeOutputQuantization": float_outputs},
        )
        yield f"ONNX Runtime, {name}, {placement}", load_model(scratch / "peer.onnx")


def outputs(model: ir.Model, files: Sequence[Path]) -> list[Array]:
    """The first output for each sample."""
    with open_session(emulation_graph(model), "the model") as session:
        return [next(iter(session.run(read_tensors(file)).values())) for file in files]


def judge(label: str, model: ir.Model, files: Sequence[Path], reference: Sequence[Array]) -> None:
    convs = [node for node in model.graph if op_of(node) == "Conv"]
    low = sum(all(op_of(value.producer()) == "DequantizeLinear" for value in node.inputs[:2]) for node in convs)
    errors = [np.abs(found - wanted) for found, wanted in zip(outputs(model, files), reference, strict=True)]
    means, worst = [error.mean() for error in errors], max(error.max() for error in errors)
    print(f"| {label} | {low}/{len(convs)} | {np.mean(means):.3f} | {max(means):.3f} | {worst:.2f} |", flush=True)


def build(model: ir.Model, sample: Tensors, scratch: Path) -> None:
    shapes = {name: Span(min=array.shape, opt=array.shape, max=array.shape) for name, array in sample.items()}
    options = BuildOptions(runtime="tensorrt-rtx", profiles=[Profile(shapes=shapes)])
    result = build_engine(BuildJob(onnx=save_model(model, scratch), folder=scratch, options=options))
    print(f"TensorRT-RTX built the INT8 graph: {result.engine_bytes / 1e6:.1f} MB")


def cost(path: Path, files: Sequence[Path], repeats: int) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak MB. Linux's `ru_maxrss` would include the parent's peak."""
    model = prepare_file(path, opset=19).model
    start, cpu = time.perf_counter(), time.process_time()
    calibrate(model, lambda: map(read_tensors, list(files) * repeats))
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return time.perf_counter() - start, time.process_time() - cpu, peak


def scaling(path: Path, files: Sequence[Path]) -> None:
    print("| Samples | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
    for repeats in (1, 10):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, cpu, peak = fresh.submit(cost, path, files, repeats).result()
        print(f"| {len(files) * repeats} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} |", flush=True)


def main() -> None:
    parts = ["ours", "choices", "peer", "build", "scaling"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # ONNX Runtime's advice on preprocessing, at every call
    path, files = arguments.model_dir / "model.onnx", sample_paths(arguments.model_dir / "samples")
    calibration, validation = files[: len(files) // 2], files[len(files) // 2 :]
    with tempfile.TemporaryDirectory() as scratch:
        if {"ours", "choices", "peer"} & set(arguments.only):
            reference = outputs(prepare_file(path).model, validation)
            print("| Quantiser | Convs | Mean error | Worst sample's mean | Max error |\n|---|---|---|---|---|")
            for method in get_args(Method) if "ours" in arguments.only else ():
                judge(f"trt-recipe, {method}", ours(path, calibration, method), validation, reference)
            for label, choices in CHOICES.items() if "choices" in arguments.only else ():
                judge(f"trt-recipe, mse, {label}", ours(path, calibration, "mse", **choices), validation, reference)
            for label, model in peers(path, calibration, Path(scratch)) if "peer" in arguments.only else ():
                judge(label, model, validation, reference)
        if "build" in arguments.only:
            build(ours(path, calibration, "mse"), read_tensors(files[0]), Path(scratch))
    if "scaling" in arguments.only:
        scaling(path, calibration)


if __name__ == "__main__":
    main()
