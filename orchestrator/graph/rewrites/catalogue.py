"""Every rewrite, in the order in which they are applied."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.graph.files import load_model
from orchestrator.graph.rewrites import (
    align_products,
    bias_free_qkv,
    conv_before_resize,
    dilated_conv,
    fold_constants,
    fold_scale_shift,
    gelu_tanh,
    gridsample_barrier,
    lean_attention,
    long_conv,
    narrow_pool,
    patch_conv,
    patch_deconv,
    pixel_conv,
    spell_layernorm,
    stem_conv,
    unroll_matmul,
)
from orchestrator.graph.rewrites.rewrite import Rewrite
from orchestrator.graph.shapes import forget_findings, sharpen_shapes

_IN_ORDER: list[Rewrite] = [
    fold_scale_shift.FoldScaleShift(),
    patch_conv.PatchConv(),
    patch_deconv.PatchDeconv(),
    stem_conv.StemConv(),
    pixel_conv.PixelConvMatMul(),
    pixel_conv.PixelConvSum(),
    conv_before_resize.ConvBeforeResize(),
    long_conv.LongConv(),
    dilated_conv.DilatedConv(),
    narrow_pool.NarrowPool(),
    gelu_tanh.GeluTanh(),
    bias_free_qkv.BiasFreeQkv(),
    lean_attention.LeanAttention(),
    align_products.AlignProducts(),
    fold_constants.FoldConstants(),
    spell_layernorm.SpellLayerNorm(),
    unroll_matmul.UnrollMatMul(),
    gridsample_barrier.GridSampleBarrier(),
]
CATALOGUE = {rewrite.name: rewrite for rewrite in _IN_ORDER}

Rewrites = Mapping[str, Sequence[str]]
"""The sites of each rewrite in use."""
EVERY_SITE = "*"


def apply_rewrites(model: ir.Model, chosen: Rewrites, phase: str, file: Path | None = None) -> dict[str, list[str]]:
    """Returns the sites that were rewritten. One that an earlier rewrite has taken away is not among them.

    `file` is where the model has just been loaded from.
    """
    done, sharpened = {}, False
    for name, rewrite in CATALOGUE.items():
        if rewrite.phase != phase or not (wanted := set(chosen.get(name, ()))):
            continue
        if rewrite.needs_shapes and not sharpened:  # Rewrites keep what is known of the tensors that they compute anew.
            sharpen_shapes(model, file)
        elif sharpened and not rewrite.needs_shapes:
            forget_findings(model)
        sharpened, file = rewrite.needs_shapes, None
        if sites := [node for node in rewrite.sites(model) if node.name in wanted or EVERY_SITE in wanted]:
            done[name] = [str(node.name) for node in sites]
            rewrite.apply(model, sites)
    if sharpened:
        forget_findings(model)
    return done


def load_rewritten(prepared: Path, chosen: Rewrites) -> ir.Model:
    """The model as it is planned."""
    apply_rewrites(model := load_model(prepared), chosen, "prepared", prepared)
    return model


def check_names(names: Iterable[str], place: str = "") -> None:
    if unknown := [name for name in names if name not in CATALOGUE]:
        message = f"{place}there is no rewrite {listing(unknown)}."
        raise InputError(message, f"The rewrites are: {', '.join(CATALOGUE)}.", code="unknown-rewrite")


def in_phase(chosen: Rewrites, phase: str) -> dict[str, list[str]]:
    return {name: list(sites) for name, sites in chosen.items() if name in CATALOGUE and CATALOGUE[name].phase == phase}
