"""What is known of classic TensorRT. `traits.py` explains each field.

A table that has not been measured on it is borrowed from TensorRT-RTX, and reports say so. To replace one, write it
out here as `rtx.py` does, with the `Bench` that it was measured on. A release that differs from its predecessor gets a
row in `BY_FIRST_RELEASE`.
"""

from orchestrator.targets import rtx
from orchestrator.targets.traits import Bench, Traits
from orchestrator.targets.version import Version

_H100 = Bench(runtime="tensorrt", version="8.5", capability="9.0", gpu="an H100")

# From engines of single nodes. Convolutions and products sum in FP16 as TensorRT-RTX's do, in steps of 16 terms, and no
# kernel with FP32 sums is offered. Softmax sums in FP32. How long sums are split was not measured, and is taken over.
ERRORS = rtx.ERRORS.model_copy(update={"measured_on": _H100, "softmax_rounds_sum": False})

# Fitted to the builder's own timings, in both types, of a YOLO's 43 kinds of convolution and 14 of pointwise kernel.
# The other rates are taken over.
COSTS = rtx.COSTS.model_copy(update={"measured_on": _H100, "per_flop": 1.3e-9, "per_element": 1.1e-6})

# Those that are not named here have not been timed, or pay as on TensorRT-RTX.
_SAVINGS = {
    "align_keys": 0.6,
    "unguard_softmax": 0.5,
    "whole_regions": 0.5,
    "lean_attention": 0.3,  # On BERT it pays only together with `unguard_softmax`.
    "fold_residual": 0.3,
    "split_conv": 0.3,
    "stem_conv": 0.0,  # It loses to the kernel for first layers.
    "pixel_conv_matmul": 0.0,  # It is as fast as the Conv, and no faster.
    "pixel_conv_sum": 0.0,  # It made an EfficientNet a tenth slower.
    "gelu_tanh": 0.0,  # Its Clip ends a fused region, and without that it is no faster.
    "spell_layernorm": 0.0,  # 8.5 has no other form.
}
REWRITES = rtx.REWRITES.model_copy(update={"usual": rtx.REWRITES.usual | _SAVINGS})

TENSORRT_8 = Traits(
    typings=["weak"],
    tf32="optional",
    refused_types={},  # Its parser is given an FP32 network.
    faults=[],
    slow_builds=True,
    seconds_per_build=600,
    costs=COSTS,
    errors=ERRORS,
    rewrites=REWRITES,
)

TENSORRT_10 = Traits(
    typings=["strong", "weak"],
    tf32="optional",
    # It has the same ONNX parser as TensorRT-RTX. That 11.0 builds no BF16 ConvTranspose is NVIDIA/TensorRT#4829.
    refused_types={
        "fp16": rtx.RTX.refused_types["fp16"],
        # The parser's table of operators lists only FP32 and FP16 for these three, and 10.1 refuses the last.
        "bf16": [*rtx.RTX.refused_types["bf16"], "DeformConv", "GridSample", "RoiAlign", "InstanceNormalization"],
    },
    # Not seen here, but the same compiler, Myelin, fuses an attention. Both products then get FP32 accumulation.
    faults=["attention-needs-even-sums"],
    slow_builds=True,
    seconds_per_build=600,
    costs=rtx.COSTS,
    errors=rtx.ERRORS,
    rewrites=rtx.REWRITES,
)

TENSORRT_11 = TENSORRT_10.model_copy(update={"typings": ["strong"]})

BY_FIRST_RELEASE: dict[Version, Traits] = {
    (0, 0): TENSORRT_8,
    (9, 0): TENSORRT_10,
    (11, 0): TENSORRT_11,
}
"""Each holds until the next."""
