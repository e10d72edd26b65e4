"""Writes what a device with only trtexec and a shell needs to build an engine and run the validation samples."""

import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.tensors import Interface, Precision, Profile, SampleIndex, SampleInfo, Span, TensorSpec
from orchestrator.graph.files import MODEL_FILE, load_model, save_model
from orchestrator.interop import trtexec_flags as flags
from orchestrator.interop.bindings import Bindings, bindings_of
from orchestrator.interop.releases import Release
from orchestrator.recipe.model import Builder
from orchestrator.samples.arrays import numpy_type
from orchestrator.samples.fit import is_float, within
from orchestrator.samples.store import Array, read_folder

_OPENING = """\
#!/bin/sh
# Builds the engine with the trtexec of TensorRT {major}.{minor}, and runs each validation sample into outputs/.
# Set TRTEXEC to name that program. Judge the result with `trt-recipe validate RECIPE --outputs outputs`.
set -eu
trtexec=$(command -v "${{TRTEXEC:-trtexec}}") || trtexec=${{TRTEXEC:-/usr/src/tensorrt/bin/trtexec}}
case $trtexec in /*) ;; *) trtexec=$PWD/$trtexec ;; esac
[ -x "$trtexec" ] || {{ echo "There is no $trtexec. Set TRTEXEC to its path." >&2; exit 2; }}
CDPATH='' cd -- "$(dirname -- "$0")"

step() {{
  log=logs/$1.log
  echo "$1"
  shift
  "$trtexec" "$@" >"$log" 2>&1 || {{ tail -n 20 "$log" >&2; echo "trtexec failed: see $log" >&2; exit 3; }}
}}

# Nothing from an earlier run may pass for this one's.
rm -f {engines} outputs/[0-9][0-9][0-9][0-9][0-9][0-9].json
mkdir -p logs outputs
"""


@dataclass(frozen=True)
class Order:
    release: Release
    model: Path
    interface: Interface
    allowed: Sequence[Precision] | None
    """The types that weak typing may use. None under strong typing."""
    pins: Mapping[str, Precision]
    builder: Builder
    plugins: Sequence[Path]
    profiles: Sequence[Profile]
    samples: Path
    index: SampleIndex


def write_bundle(order: Order, folder: Path) -> list[Finding]:
    model, release = load_model(order.model), order.release
    bindings = bindings_of(model, order.interface, int64=release >= (10, 0))
    _check_names(bindings)
    shared = list(flags.shared_flags(release, order.builder, _copy_plugins(order.plugins, folder)))
    build = [*flags.typing_flags(release, order.allowed), *flags.pin_flags(model, order.pins)]
    build += [*flags.builder_flags(release, order.builder), *shared]
    save_model(model, folder)
    engines = _engines(order.profiles, bindings)
    lines = [_OPENING.format(major=release[0], minor=release[1], engines=" ".join(engines))]
    for engine, spans in engines.items():
        words = [f"--onnx={MODEL_FILE}", f"--saveEngine={engine}", *flags.profile_flags(spans), *build]
        lines.append(_step(f"build-{Path(engine).stem}", words))
    for number, words in enumerate(_write_samples(order, bindings, engines, folder)):
        lines.append(f"# {order.index.samples[number].label!a}")
        lines.append(_step(f"sample-{number:06d}", [*words, *flags.once_flags(release), *shared]))
    script = folder / "run.sh"
    script.write_bytes("\n".join([*lines, 'echo "Done. Copy outputs/ back."\n']).encode())
    script.chmod(0o755)
    return list(_findings(model, order))


def _step(name: str, words: Sequence[str]) -> str:
    return " \\\n  ".join([f"step {name}", *map(shlex.quote, words)]) + "\n"


def _check_names(bindings: Bindings) -> None:
    """trtexec splits its flags at commas and quotes, and writes names into its JSON as they are."""
    for role, specs, marks in (("input", bindings.inputs, ",'"), ("output", bindings.outputs, '"\\')):
        for spec in specs:
            if set(spec.name) & set(marks) or not spec.name.isprintable():
                message = f"trtexec cannot handle the name of the {role} {spec.name!r}."
                raise InputError(message, f"Export the model with a name free of {' and '.join(marks)}.")


def _copy_plugins(plugins: Sequence[Path], folder: Path) -> list[str]:
    names = [f"./plugins/{number}/{path.name}" for number, path in enumerate(plugins)]
    for path, name in zip(plugins, names, strict=True):
        (folder / name).parent.mkdir(parents=True)
        shutil.copyfile(path, folder / name)
    return names


def _engines(profiles: Sequence[Profile], bindings: Bindings) -> dict[str, dict[str, Span]]:
    """One engine for each profile, since trtexec 8 builds no more. It takes a shape tensor's values as its shape."""
    spans = [
        profile.shapes | {name: span for name, span in profile.values.items() if name in bindings.shape_tensors}
        for profile in profiles or [Profile()]
    ]
    return {"model.engine" if len(spans) == 1 else f"model-{n}.engine": each for n, each in enumerate(spans)}


def _write_samples(
    order: Order, bindings: Bindings, engines: Mapping[str, Mapping[str, Span]], folder: Path
) -> Iterator[list[str]]:
    """Yields the flags that run each. Files are numbered, so that no tensor's name becomes a path."""
    (folder / "inputs").mkdir()
    for number, (info, sample) in enumerate(zip(order.index.samples, read_folder(order.samples), strict=True)):
        values = {name: info.values[name] for name in info.values if name in bindings.shape_tensors}
        engine = _engine_for(info, info.shapes | values, engines)
        shapes = {name: (info.shapes | values)[name] for name in engines[engine]}
        files = {}
        for position, spec in enumerate(bindings.inputs):
            if spec.name not in values:
                files[spec.name] = f"inputs/{number:06d}-{position}.bin"
                (folder / files[spec.name]).write_bytes(_raw(sample[spec.name], spec, info.label))
        words = [f"--loadEngine={engine}", f"--exportOutput=outputs/{number:06d}.json"]
        words += [f"--loadInputs={flags.pairs(files)}"] if files else []
        yield words + ([f"--shapes={flags.sizes(shapes)}"] if shapes else [])


def _engine_for(info: SampleInfo, sizes: Mapping[str, list[int]], engines: Mapping[str, Mapping[str, Span]]) -> str:
    for engine, spans in engines.items():
        if all(within(sizes[name], span) for name, span in spans.items()):
            return engine
    raise InputError(f"{info.label} lies in none of the engine's profiles.", "Widen model.shapes or model.values.")


def _raw(array: Array, spec: TensorSpec, label: str) -> bytes:
    """In the engine's type: trtexec reads half of a file that is twice too long, without a word."""
    with np.errstate(over="ignore"):
        bound = array.astype(numpy_type(spec.dtype))
    if not is_float(spec.dtype) and not np.array_equal(bound, array):
        message = f"{label}: the input {spec.name!r} holds values beyond {spec.dtype}, the type that this engine takes."
        raise InputError(message, "Use TensorRT 10 or later, which has INT64.")
    return bound.tobytes()


def _findings(model: ir.Model, order: Order) -> Iterator[Finding]:
    norms = [str(node.name) for node in model.graph.all_nodes() if node.op_type == "LayerNormalization"]
    if norms and order.release < (8, 6):
        message = f"TensorRT 8.5 has no LayerNormalization layer, and the model has {listing(norms, 2)}."
        yield Finding(code="unsupported-op", message=message, nodes=norms, fix="Export at opset 16 or lower.")
    if (opset := model.opset_imports.get("", 0)) > 17 and order.release < (10, 0):
        message = f"The model has opset {opset}, and TensorRT 8 stops at 17, so its parser may refuse it."
        yield Finding(code="newer-opset", message=message, fix="If it does, export at opset 17 or lower.")
    if len(order.profiles) > 1:
        message = f"The script builds one engine for each of the {len(order.profiles)} profiles."
        yield Finding(code="engine-per-profile", severity="info", message=message)
