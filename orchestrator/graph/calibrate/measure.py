"""Measures, in one pass over the samples, the range of every activation that a plan may quantise."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import onnx_ir as ir

from orchestrator.core.findings import Finding, listing
from orchestrator.core.record import Progress, silent
from orchestrator.graph.calibrate.methods import Histogram, Method, choose_ranges
from orchestrator.graph.calibrate.probes import PROBE_OPSET, Channels, Prober
from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import open_session
from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.prepare.normalise import prepare
from orchestrator.graph.quantise.balance import balancing_source, choose_balance
from orchestrator.graph.quantise.scales import Scales, TensorScale, read_calibration_cache
from orchestrator.graph.quantise.sites import calibrated_tensors
from orchestrator.graph.quantise.smooth import choose_smoothing, weight_peaks
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import name_of, precision_of
from orchestrator.samples.store import Tensors

ENOUGH_SAMPLES = 32
_MOST_CUT_OFF = 0.05
"""No calibrator cuts off such a share of a tensor's values, so a cache that does was made for something else."""
_MOST_EXCESS = 16
"""A range so many times a tensor's largest value leaves it only 8 of INT8's 127 steps."""


def calibrate(
    model: ir.Model,
    feeds: Callable[[], Iterable[Tensors]],
    method: Method = "mse",
    percentile: float = 99.99,
    progress: Progress = silent,
    cache: Path | None = None,
    *,
    every_tensor: bool = False,
) -> tuple[Scales, list[Finding]]:
    """Consume a prepared model. `cache` is a TensorRT calibration cache, whose scales win where it has them.

    `every_tensor` is for INT8 without Q/DQ nodes, where a layer needs the scales of all that it reads and writes.
    """
    cached = read_calibration_cache(cache) if cache else {}
    watched = calibrated_tensors(model)
    if every_tensor and watched:
        ends = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
        watched = {value: watched.get(value, []) for value in ends if precision_of(value)}
    readers = {name_of(value): nodes for value, nodes in watched.items()}
    if not readers:
        return Scales(tensors={}, method=method), []
    # TensorRT writes a scale of zero for a tensor that it saw no values of.
    taken = {name: cached[name] for name in readers if cached.get(name)}
    # The other methods, and a cache, name the range outright.
    adjustable = [value for value in watched if method == "mse" and not every_tensor and value.name not in taken]
    balanced = {name_of(value) for value in adjustable if balancing_source(value)}
    weights = {name_of(value): peaks for value in adjustable if (peaks := weight_peaks(value)) is not None}
    channels: dict[str, Channels | None] = dict.fromkeys(readers)
    for name in (*weights, *balanced):
        channels[name] = "last" if name in weights else "second"
    histograms, samples = _measure(model, channels, feeds(), progress)
    tensors = {}
    for name, histogram in histograms.items():
        int8, fp8 = (taken[name],) * 2 if name in taken else choose_ranges(histogram, method, percentile)
        tensors[name] = TensorScale(
            int8=int8,
            fp8=fp8,
            peak=histogram.peak,
            readers=readers[name],
            balance=choose_balance(histogram.channel_peaks, int8) if name in balanced else None,
            smoothing=choose_smoothing(histogram.channel_peaks, weights[name]) if name in weights else None,
        )
    findings = _cache_findings(cache, taken, histograms) if cache else []
    if samples < ENOUGH_SAMPLES and len(taken) < len(histograms):
        findings.append(_too_few(samples))
    return Scales(tensors=tensors, method=method, samples=samples), findings


def _measure(
    model: ir.Model, names: Mapping[str, Channels | None], feeds: Iterable[Tensors], progress: Progress
) -> tuple[dict[str, Histogram], int]:
    """`names` says of each tensor where its channels lie, if they are watched too."""
    if opset_of(model) < PROBE_OPSET:
        model = prepare(model, opset=PROBE_OPSET).model
    model = emulation_graph(model)  # a model's own FP16 tensors become FP32, which the probes read
    values, prober = ir.convenience.create_value_mapping(model.graph), Prober(model)
    probes = {name: prober.watch(values[name], channels=channels) for name, channels in names.items()}
    remove_unused(model)
    histograms, samples = {name: Histogram() for name in names}, 0
    with open_session(model, "the model, to calibrate it") as session:
        for number, feed in enumerate(feeds, 1):
            progress(f"calibrating on sample {number}")
            samples += _batch_size(feed)
            results = session.run(feed)
            for name, probe in probes.items():
                probe.record(results, histograms[name])
    return histograms, samples


def _batch_size(feed: Tensors) -> int:
    """A batch of images or sequences counts as that many samples. A matrix's rows may be parts of just one."""
    return min((len(array) for array in feed.values() if array.ndim > 2), default=1)


def _too_few(samples: int) -> Finding:
    return Finding(
        code="few-calibration-samples",
        message=f"Only {samples} sample{'s' * (samples != 1)} calibrated the scales, so other inputs may be cut off.",
        fix=f"Give `calibration.samples` at least {ENOUGH_SAMPLES}, better a few hundred, as varied as real inputs.",
        value=samples,
        limit=ENOUGH_SAMPLES,
    )


def _cache_findings(cache: Path, taken: Mapping[str, float], histograms: Mapping[str, Histogram]) -> list[Finding]:
    missing = [name for name in histograms if name not in taken]
    rest = f" The samples calibrated the others: {listing(missing)}." if missing else ""
    findings = [
        Finding(
            code="calibration-cache",
            severity="warning" if missing else "info",
            message=f"{cache.name} supplies the scales of {len(taken)} of {len(histograms)} tensors.{rest}",
            fix="Tensors are matched by name. Check that the cache was made from this export." if missing else None,
            value=len(taken),
            limit=len(histograms),
        )
    ]
    if unfit := [name for name in taken if histograms[name].share_beyond(taken[name]) > _MOST_CUT_OFF]:
        findings.append(
            Finding(
                code="calibration-cache-stale",
                message=f"{cache.name} cuts off over {_MOST_CUT_OFF:.0%} of the values of {listing(unfit)}.",
                fix="The cache seems made for other weights or other data. Remove `calibration.cache`.",
                tensor=unfit[0],
                value=histograms[unfit[0]].peak,
                limit=taken[unfit[0]],
            )
        )
    if wide := [name for name in taken if 0 < histograms[name].peak * _MOST_EXCESS < taken[name]]:
        peak, limit = histograms[wide[0]].peak, taken[wide[0]]
        findings.append(
            Finding(
                code="calibration-cache-stale",
                message=f"{cache.name} has far too wide a range for {listing(wide)}, so INT8 rounds most values away: "
                f"{limit:.3g} for {wide[0]}, which reaches only {peak:.3g} on the samples.",
                fix="The cache and the samples seem preprocessed differently. Correct the samples' `scale`, `mean` and "
                "`std` if they are wrong. Otherwise remove `calibration.cache`.",
                tensor=wide[0],
                value=peak,
                limit=limit,
            )
        )
    return findings
