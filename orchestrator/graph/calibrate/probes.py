"""Nodes that reduce a tensor to statistics as soon as it exists, so that no pass holds more than a few tensors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from orchestrator.graph.calibrate.methods import BINS, BINS_PER_OCTAVE, LOWEST_OCTAVE, Histogram
from orchestrator.graph.values import Editor, name_of
from orchestrator.samples.store import Tensors

PROBE_OPSET = 16
"""From here on ScatterElements can add, and so count."""
_FLOAT, _INT32, _INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64


@dataclass(frozen=True)
class Probe:
    """The names of the outputs that describe one tensor."""

    peak: str
    counts: str
    channel_peaks: str | None

    def record(self, results: Tensors, histogram: Histogram) -> None:
        histogram.counts += results[self.counts]
        histogram.peak = float(np.max(results[self.peak], initial=histogram.peak))
        if self.channel_peaks is not None:
            peaks = np.nan_to_num(results[self.channel_peaks], posinf=0).max(axis=0, initial=0)
            histogram.channel_peaks = np.maximum(histogram.channel_peaks, peaks.ravel())


class Prober:
    """Replaces a model's outputs with probes."""

    def __init__(self, model: ir.Model) -> None:
        self._editor, self._graph = Editor(model), model.graph
        self._graph.outputs.clear()
        self._pending: list[ir.Node] = []
        self._flat = self._constant([-1], np.int64)
        self._empty = self._constant(np.zeros(BINS), np.int32)
        self._zero, self._infinity = self._constant(0), self._constant(np.inf)
        self._ends = [self._constant(2.0 ** (LOWEST_OCTAVE + (i + 0.5) / BINS_PER_OCTAVE)) for i in (0, BINS - 1)]
        self._per_log = self._constant(BINS_PER_OCTAVE / math.log(2))
        self._offset = self._constant(-LOWEST_OCTAVE * BINS_PER_OCTAVE)

    def watch(self, value: ir.Value, *, channels: bool) -> Probe:
        """NaN and infinity count as zero: no scale could hold them."""
        sizes = self._add("Abs", value)
        by_channel = self._add("GlobalMaxPool", sizes) if channels else None
        sizes = self._add("Reshape", sizes, self._flat)
        sizes = self._add("Where", self._add("Less", sizes, self._infinity, dtype=ir.DataType.BOOL), sizes, self._zero)
        peak = self._add("ReduceMax", sizes)
        logs = self._add("Log", self._add("Clip", sizes, *self._ends))
        places = self._add("Add", self._add("Mul", logs, self._per_log), self._offset)
        bins = self._add("Cast", places, dtype=_INT32, to=int(_INT32))
        one = ir.Tensor(np.ones(1, np.int32))
        ones = self._add("ConstantOfShape", self._add("Shape", bins, dtype=_INT64), dtype=_INT32, value=one)
        counts = self._add("ScatterElements", self._empty, bins, ones, dtype=_INT32, reduction="add")
        self._editor.after(value, *self._pending)
        self._pending.clear()
        self._graph.outputs.extend(output for output in (peak, counts, by_channel) if output is not None)
        return Probe(name_of(peak), name_of(counts), None if by_channel is None else by_channel.name)

    def _constant(self, data: Any, dtype: type = np.float32) -> ir.Value:
        return self._editor.constant("probe_constant", np.asarray(data, dtype))

    def _add(self, op: str, *inputs: ir.Value, dtype: ir.DataType = _FLOAT, **attributes: Any) -> ir.Value:
        self._pending.append(self._editor.node(op, list(inputs), "probe", dtype, **attributes))
        return self._pending[-1].outputs[0]
