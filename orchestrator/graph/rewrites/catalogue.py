"""Every rewrite, in the order in which they are applied."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.graph.files import load_model
from orchestrator.graph.least_sizes import LeastSizes
from orchestrator.graph.rewrites import (
    align_keys,
    align_products,
    bias_free_qkv,
    cancel_split,
    conv_before_resize,
    dilated_conv,
    fold_constants,
    fold_residual,
    fold_scale_shift,
    gelu_tanh,
    gridsample_barrier,
    lean_attention,
    long_conv,
    mean_of_bins,
    narrow_pool,
    patch_conv,
    patch_deconv,
    pixel_conv,
    spell_layernorm,
    split_conv,
    stem_conv,
    summed_convs,
    unguard_softmax,
    unroll_matmul,
    whole_regions,
)
from orchestrator.graph.rewrites.rewrite import Rewrite
from orchestrator.graph.shapes import forget_findings, sharpen_shapes
from orchestrator.graph.support.written import newly_refused, refusals_in
from orchestrator.graph.target import ANY_TARGET, Target

_IN_ORDER: list[Rewrite] = [
    fold_scale_shift.FoldScaleShift(),
    summed_convs.OverlayConvs(),
    summed_convs.JoinConvs(),
    patch_conv.PatchConv(),
    patch_deconv.PatchDeconv(),
    stem_conv.StemConv(),
    pixel_conv.PixelConvMatMul(),
    pixel_conv.PixelConvSum(),
    cancel_split.CancelSplit(),
    conv_before_resize.ConvBeforeResize(),
    fold_residual.FoldResidual(),
    split_conv.SplitConv(),
    mean_of_bins.MeanOfBins(),
    long_conv.LongConv(),
    dilated_conv.DilatedConv(),
    narrow_pool.NarrowPool(),
    gelu_tanh.GeluTanh(),
    bias_free_qkv.BiasFreeQkv(),
    lean_attention.LeanAttention(),
    unguard_softmax.UnguardSoftmax(),
    align_keys.AlignKeys(),
    align_products.AlignProducts(),
    fold_constants.FoldConstants(),
    whole_regions.WholeRegions(),
    spell_layernorm.SpellLayerNorm(),
    unroll_matmul.UnrollMatMul(),
    gridsample_barrier.GridSampleBarrier(),
]
CATALOGUE = {rewrite.name: rewrite for rewrite in _IN_ORDER}

Rewrites = Mapping[str, Sequence[str]]
"""The sites of each rewrite in use."""
EVERY_SITE = "*"


class RefusedRewriteError(Exception):
    """A rewrite wrote a node that the target does not take. The model that holds it is of no more use."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(reason)
        self.name = name


class Rewritten(NamedTuple):
    model: ir.Model
    applied: dict[str, list[str]]
    """The sites that were rewritten."""
    withheld: dict[str, str]
    """The rewrites that the target refuses, each with the reason."""


def exact_sites(rewrite: Rewrite, model: ir.Model, target: Target) -> list[ir.Node]:
    """Where it keeps the result, for every input that the target's profiles allow."""
    least = LeastSizes(model, target.least_inputs)
    return [site for site in rewrite.sites(model) if rewrite.holds(site, least)]


def apply_rewrites(
    model: ir.Model, chosen: Rewrites, phase: str, file: Path | None = None, target: Target = ANY_TARGET
) -> dict[str, list[str]]:
    """Returns the sites that were rewritten. One that an earlier rewrite has taken away is not among them.

    `file` is where the model has just been loaded from. Raises `RefusedRewriteError`.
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
        sites = [node for node in exact_sites(rewrite, model, target) if node.name in wanted or EVERY_SITE in wanted]
        if not sites:
            continue
        done[name] = [str(node.name) for node in sites]
        refused_before = refusals_in(model, target.release)
        rewrite.apply(model, sites)
        if refused := newly_refused(refused_before, refusals_in(model, target.release)):
            assert target.release is not None
            raise RefusedRewriteError(name, f"it writes {refused[0].what}, which {target.release.title} does not take")
    if sharpened:
        forget_findings(model)
    return done


def rewrite_for_target(
    fresh_model: Callable[[], ir.Model], chosen: Rewrites, phase: str, target: Target, file: Path | None = None
) -> Rewritten:
    """Apply the chosen rewrites, and start again without any that writes what the target refuses."""
    withheld: dict[str, str] = {}
    while True:
        model = fresh_model()
        allowed = {name: sites for name, sites in chosen.items() if name not in withheld}
        try:
            return Rewritten(model, apply_rewrites(model, allowed, phase, file, target), withheld)
        except RefusedRewriteError as error:
            withheld[error.name] = str(error)


def load_rewritten(prepared: Path, chosen: Rewrites, target: Target) -> Rewritten:
    """The model as it is planned."""
    return rewrite_for_target(lambda: load_model(prepared), chosen, "prepared", target, prepared)


def check_names(names: Iterable[str], place: str = "") -> None:
    if unknown := [name for name in names if name not in CATALOGUE]:
        message = f"{place}there is no rewrite {listing(unknown)}."
        raise InputError(message, f"The rewrites are: {', '.join(CATALOGUE)}.", code="unknown-rewrite")


def in_phase(chosen: Rewrites, phase: str) -> dict[str, list[str]]:
    return {name: list(sites) for name, sites in chosen.items() if name in CATALOGUE and CATALOGUE[name].phase == phase}
