"""Hands TensorRT the INT8 scales of a graph without Q/DQ nodes, as a calibration cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.engine.child.adapter import Adapter


def use_scales(adapter: Adapter, config: Any, lines: str) -> Any:
    """`lines` lacks the cache's first, which names this TensorRT. Returns what must outlive the build."""
    base = adapter.trt.IInt8EntropyCalibrator2  # The only kind that a DLA takes.
    major, minor, patch = (int(part) for part in [*adapter.version.split("."), "0"][:3])
    cache = f"TRT-{major * (10_000 if major > 9 else 1000) + minor * 100 + patch}-EntropyCalibration2\n{lines}".encode()

    class Calibrator(base):  # type: ignore[misc,valid-type]
        def __init__(self) -> None:
            base.__init__(self)

        def get_batch_size(self) -> int:
            return 1

        def get_batch(self, names: list[str]) -> None:
            return None

        def read_calibration_cache(self) -> bytes:
            return cache

        def write_calibration_cache(self, cache: bytes) -> None:
            pass

    config.int8_calibrator = calibrator = Calibrator()
    return calibrator
