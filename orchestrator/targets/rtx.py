"""What is known of TensorRT-RTX. `traits.py` explains each field."""

from orchestrator.targets.traits import Bench, CostRates, ErrorModel, RewriteSavings, Traits

NAMED_CAPABILITIES = frozenset({"7.5", "8.0", "8.6", "8.9", "12.0", "12.1"})
"""Those that it has tuned kernels for, and can be asked for by name. For any other it builds only on that GPU."""

_H200 = Bench(runtime="tensorrt-rtx", version="1.6", capability="9.0", gpu="an H200")

# From transformers and ResNet-50.
COSTS = CostRates(
    measured_on=_H200,
    per_element=1e-6,  # two more bytes at 2 TB/s
    per_flop=4e-9,
    per_node=0.02,
    per_heavy_node=1.0,
    per_cast=0.05,
    sums_share=0.04,
    widened_share=0.9,
    per_unfused_score=3e-6,
    wide_head=64,
    per_wide_score=1e-5,
)

# From engines of single nodes.
ERRORS = ErrorModel(
    measured_on=_H200,
    fp16_accumulators=["Conv", "Einsum", "Gemm", "MatMul"],
    terms_per_step=16,
    few_terms=4,
    small_filter=9,
    channels_per_pass=64,
    split_depth=2048,
    split_results=16384,
    split_steps=36,
    least_fused_width=16,
    softmax_rounds_sum=True,
)

# Rough figures. A half stands for any rewrite that replaces a poor kernel.
REWRITES = RewriteSavings(
    measured_on=_H200,
    usual={
        "fold_scale_shift": 0.5,
        "overlay_convs": 0.3,
        "join_convs": 0.3,
        "patch_conv": 0.5,
        "patch_deconv": 0.5,
        "stem_conv": 0.5,
        "pixel_conv_matmul": 0.5,
        "pixel_conv_sum": 0.5,
        "cancel_split": 0.25,
        "conv_before_resize": 0.5,
        "fold_residual": 0.0,
        "split_conv": 0.0,  # Two Convs were no faster than a Conv and its Split.
        "mean_of_bins": 0.5,
        "long_conv": 0.5,
        "dilated_conv": 0.5,
        "narrow_pool": 0.5,
        "gelu_tanh": 0.25,
        "bias_free_qkv": 0.5,
        "lean_attention": 0.5,
        "unguard_softmax": 0.0,  # It has not been timed here.
        "align_keys": 0.0,  # Its fused attention takes any number of keys.
        "align_products": 0.5,
        "fold_constants": 0.5,
        "whole_regions": 0.0,  # Its compiler takes every operator.
        "spell_layernorm": 0.02,
        "unroll_matmul": 0.5,
        "gridsample_barrier": 0.25,
    },
    unlisted=0.5,
)

RTX = Traits(
    typings=["strong"],
    tf32="always",  # It takes the flag that turns TF32 off, and ignores it.
    # From builds of single nodes with 1.7, for SM 8.9. The builder refuses ConvTranspose, and the parser the others.
    refused_types={
        "fp16": ["Celu"],
        "bf16": [
            "Celu",
            "ConvTranspose",
            "GlobalLpPool",
            "GRU",
            "HardSwish",
            "LpNormalization",
            "LpPool",
            "Mish",
            "Shrink",
        ],
    },
    faults=["attention-needs-even-sums"],  # With 1.6, such an engine builds but gets no execution context.
    slow_builds=False,
    seconds_per_build=0,
    costs=COSTS,
    errors=ERRORS,
    rewrites=REWRITES,
)

RTX_UNTUNED = RTX.model_copy(update={"faults": [*RTX.faults, "unscaled-quantised-sums", "fused-add-races"]})
"""On a GPU that is not among `NAMED_CAPABILITIES`."""
