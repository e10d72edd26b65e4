"""Turns a draft into the text of a commented recipe."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from orchestrator.commands.init.draft import Draft
from orchestrator.commands.init.sources import escaped
from orchestrator.commands.init.thresholds import families
from orchestrator.core.tensors import TensorSpec
from orchestrator.recipe.model import RECIPE_VERSION
from orchestrator.report.wording import counted, printable

_WIDTH = 116
_REMARKS = {
    "random": "weak evidence; give real inputs, such as `files: data/*.npz`",
    "resize": "GUESS; or letterbox, or crop",
    "sample_rate": "GUESS; it must be the model's. `normalise: true` beside it gives mean 0 and variance 1",
    "scale": "GUESS; then (pixel * scale - mean) / std, with `mean` and `std` beside it",
}
_SETTINGS = """\
target:
  gpu: auto  # or a name such as rtx-4090 or orin

precision:
  default: fp16  # or bf16, int8, fp8
  auto: true  # search for the nodes that need more precision, and keep them in a lock file beside this one
  # overrides:
  #   - {block: layernorm, precision: fp32}
"""
_REFERENCE = """\
# reference:  # PLACEHOLDER: one of these is needed
#   model: model-fp32.onnx
#   outputs: expected/*.npz
#   engine: fp32
"""


def recipe_text(draft: Draft) -> str:
    lines = ["# Written by `trt-recipe init`. Review whatever is marked PROPOSAL, GUESS or PLACEHOLDER."]
    for note in draft.notes:
        lines += _comment(f"Note: {note}", 0)
    lines += [f"version: {RECIPE_VERSION}", "", *_model(draft), "", _SETTINGS]
    lines += [] if draft.measured else [_REFERENCE]
    return "\n".join([*lines, *_samples(draft), "", *_acceptance(draft)]) + "\n"


def _model(draft: Draft) -> Iterator[str]:
    yield "model:"
    yield f"  path: {_flow(escaped(draft.model))}"
    for key, specs in families(draft.interface.inputs).items():
        yield from _comment(f"Input {_described(key, specs)}", 2)
    if draft.dims:
        yield "  dims:  # GUESS; each is one size, or {min: 1, opt: 4, max: 8}"
        if draft.decoder:
            for dims, role in zip(draft.dims, ("decode, which is timed", "prefill"), strict=True):
                yield f"    - {_flow(dims)}  # {role}"
        else:
            yield from (f"    {_flow(name)}: {_flow(sizes)}" for name, sizes in draft.dims[0].items())
    elif draft.spanned_dims:
        yield "  # The engine takes the range that the samples span. For another, state it:"
        yield "  # dims:"
        yield from (f"  #   {_flow(name)}: {_flow(sizes)}" for name, sizes in draft.spanned_dims.items())
    elif draft.shapes:
        yield "  shapes:  # GUESS"
        for name, shape in draft.shapes.items():
            yield f"    {_flow(name)}: {_flow(dict.fromkeys(('min', 'opt', 'max'), shape))}"
    elif draft.spans:
        yield "  # The engine takes the range that the samples span. For another, state it:"
        yield "  # shapes:"
        for name, span in draft.spans.items():
            yield f"  #   {_flow(name)}: {_flow(span.model_dump())}"


def _samples(draft: Draft) -> Iterator[str]:
    yield "calibration:  # steers the search" if draft.split else "validation:  # decides the verdict"
    yield "  samples:"
    yield from _block(escaped(draft.source), 4)
    if draft.split:
        yield "validation:  # decides the verdict"
        yield "  split: 0.5  # this share of the samples is held out"
    if draft.decoder and draft.stepped:
        yield f"  feedback: {_flow(draft.decoder.feedback)}  # each sample is one step; `steps: N` cuts sequences"
    elif draft.decoder:
        yield f"  # feedback: {_flow(draft.decoder.feedback)}  # if the samples are consecutive steps"


def _block(source: dict[str, Any], indent: int) -> Iterator[str]:
    for key, value in source.items():
        start = f"{' ' * indent}{_flow(key)}:"
        if isinstance(value, dict):
            yield start
            yield from _block(value, indent + 2)
        else:
            yield f"{start} {_flow(value)}" + (f"  # {_REMARKS[key]}" if key in _REMARKS else "")


def _acceptance(draft: Draft) -> Iterator[str]:
    yield "acceptance:"
    yield "  evidence: engine  # best-available accepts CPU emulation where no engine can run"
    yield "  # max_latency_ms: 10"
    if draft.measured:
        yield from _comment(
            f"PROPOSAL: these thresholds come from {counted(draft.measured, 'sample')} in CPU emulation, with room for "
            "an engine's larger error. They say what rounding costs, and not what your application can bear.",
            2,
        )
    yield "  outputs:"
    for key, specs in families(draft.interface.outputs).items():
        gate = draft.gates[key]
        yield from _comment(f"{_described(key, specs)}. {gate.basis}", 4)
        yield f"    {_flow(key)}: {_flow(gate.limits)}"


def _described(key: str, specs: Sequence[TensorSpec]) -> str:
    spec = specs[0]
    shape = "of unknown rank" if spec.shape is None else f"[{', '.join(map(str, spec.shape))}]"
    return f"{key}: {f'{len(specs)} tensors such as ' if specs[1:] else ''}{spec.dtype} {shape}"


def _comment(text: str, indent: int) -> list[str]:
    start = f"{' ' * indent}# "
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _flow(value: Any) -> str:
    """On one line, whatever the text holds."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    style = '"' if isinstance(value, str) and not re.fullmatch(r"[\w./*-]+", value) else None
    return yaml.safe_dump([value], default_style=style, default_flow_style=True, allow_unicode=True, width=2**30)[1:-2]
