"""Builds an engine as `trtexec --fp16` or `--best` does, by calling classic TensorRT directly. For `flags.py`.

It runs in the Python that has TensorRT, which may be 3.8. Of trt-recipe it uses only the GPU's lock and memory.
"""

from __future__ import annotations

import argparse
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt as trt

sys.path.insert(0, str(Path(__file__).parents[1]))

from orchestrator.engine.child.backends import open_gpu
from orchestrator.engine.child.channel import Channel
from orchestrator.engine.child.locks import gpu_lock


class Logger(trt.ILogger):  # type: ignore[misc]
    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.WARNING):
            print(message, file=sys.stderr)


class Calibrator(trt.IInt8EntropyCalibrator2):  # type: ignore[misc]
    """Feeds TensorRT's own calibration one sample at a time."""

    def __init__(self, samples: Path, network: Any) -> None:
        super().__init__()
        self._files = iter(sorted(samples.glob("*.npz")))
        inputs = map(network.get_input, range(network.num_inputs))
        self._narrowed = {tensor.name for tensor in inputs if tensor.dtype == trt.DataType.INT32}
        self._gpu = open_gpu()
        self._gpu.activate()
        self._addresses: list[int] = []

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> list[int] | None:
        while self._addresses:
            self._gpu.free(self._addresses.pop())
        file = next(self._files, None)
        if file is None:
            return None
        with np.load(file) as sample:
            for name in names:
                array = np.ascontiguousarray(sample[name], np.int32 if name in self._narrowed else None)
                self._addresses.append(self._gpu.allocate(array.nbytes))
                self._gpu.upload(self._addresses[-1], array.reshape(-1).view(np.uint8))
                self._gpu.synchronize()
        return list(self._addresses)

    def read_calibration_cache(self) -> None:
        return None

    def write_calibration_cache(self, cache: bytes) -> None:
        pass


def write_whole(path: Path, data: Any) -> None:
    """A run that is killed leaves no half of a file, which the next would take for finished."""
    unfinished = path.with_name(path.name + ".part")
    unfinished.write_bytes(bytes(data))
    unfinished.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("engine", type=Path)
    parser.add_argument("--calibrate", type=Path, metavar="SAMPLES_DIR", help="allow INT8 too, as --best does")
    parser.add_argument("--timing-cache", type=Path)
    parser.add_argument("--tactic-sources", nargs="*")
    args = parser.parse_args()
    with gpu_lock(open_gpu(), Channel(io.BytesIO()), exclusive=True):
        build(args)


def build(args: argparse.Namespace) -> None:
    logger = Logger()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    onnx_parser = trt.OnnxParser(network, logger)
    if not onnx_parser.parse_from_file(str(args.model)):
        sys.exit(f"TensorRT does not parse {args.model}: {onnx_parser.get_error(0).desc()}")

    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.set_flag(trt.BuilderFlag.FP16)
    if args.calibrate:
        config.set_flag(trt.BuilderFlag.INT8)
        calibrator = Calibrator(args.calibrate, network)  # The name keeps it alive through the build.
        config.int8_calibrator = calibrator
    if args.tactic_sources is not None:
        sources = [getattr(trt.TacticSource, name.upper().replace("-", "_")) for name in args.tactic_sources]
        config.set_tactic_sources(sum(1 << int(source) for source in sources))
    known = args.timing_cache.read_bytes() if args.timing_cache and args.timing_cache.exists() else b""
    timings = config.create_timing_cache(known)
    config.set_timing_cache(timings, False)

    engine = builder.build_serialized_network(network, config)
    if args.timing_cache:  # Even a build that failed has timed kernels.
        write_whole(args.timing_cache, timings.serialize())
    if engine is None:
        sys.exit(f"TensorRT does not build {args.model}.")
    write_whole(args.engine, engine)


if __name__ == "__main__":
    main()
