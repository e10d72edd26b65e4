"""How a network is put to the builder. Some needs show only in a build, and the next try then meets them.

Another try is cheap, because the timing cache holds all that the first one timed.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

_NEEDS_PROFILE = "need profile"
_NO_KERNEL = "Could not find any implementation"
_NO_INT8_FORMAT = "incorrectly marked as an int8 node"
_FP16_REGION_SKIPPED = re.compile(r"Skipping tactic.*Mismatched type for tensor.*f32 vs\. expected type:f16")
REGION_IN_FP32 = dict(
    code="region-in-fp32",
    message="TensorRT could not compile a fused region in FP16 around its FP32 nodes, so all of that region is FP32.",
    fix="TensorRT 10 or later can mix types there.",
)


@dataclass(frozen=True)
class Approach:
    always_profile: bool = False
    """TensorRT 8.5 wants a profile wherever a size depends on the data, even if every input is fixed."""
    libraries: bool = False
    """Whether TensorRT 8.5 also times the kernels of cuDNN and cuBLAS."""
    pins_as_wishes: bool = False
    """When told to obey, TensorRT 8.5 refuses some Q/DQ networks, whatever is pinned. The audit sees if a pin held."""

    def after_failure(self, errors: Sequence[str]) -> Approach:
        """An equal one if these errors suggest nothing else."""
        if any(_NEEDS_PROFILE in error for error in errors):
            return replace(self, always_profile=True)
        if any(_NO_KERNEL in error for error in errors):
            return replace(self, libraries=True)
        if any(_NO_INT8_FORMAT in error for error in errors):
            return replace(self, pins_as_wishes=True)
        return self


def skipped_fp16_region(warnings: Sequence[str]) -> bool:
    return any(_FP16_REGION_SKIPPED.search(warning) for warning in warnings)
