"""Writes what a device with only trtexec and a shell needs to build an engine and run the validation samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.tensors import Interface, Precision, Profile, SampleIndex, SampleInfo, Span, TensorSpec
from orchestrator.graph.files import MODEL_FILE, load_model, save_model
from orchestrator.graph.quantise.implicit import attached_scales, cache_lines
from orchestrator.graph.values import name_of
from orchestrator.interop import receipt
from orchestrator.interop import trtexec_flags as flags
from orchestrator.interop.bindings import Bindings, bindings_of
from orchestrator.interop.plugins import copy_plugins, waits_to_be_asked
from orchestrator.interop.releases import Release, cache_number
from orchestrator.interop.run_script import PROOF, optional_step, step, write_script
from orchestrator.interop.spelling import spell_out
from orchestrator.recipe.builder import Builder
from orchestrator.samples.arrays import numpy_type
from orchestrator.samples.fit import is_float, within
from orchestrator.samples.store import Array, read_tensors, sample_path

_DETAILED = "--profilingVerbosity=detailed"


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
    facts: Mapping[str, str] = field(default_factory=dict)
    """What the receipt repeats."""
    probes: tuple[Path, SampleIndex] | None = None
    fp32_model: Path | None = None
    """Built and timed too, for a speed-up."""


def write_bundle(order: Order, folder: Path) -> list[Finding]:
    model, release, builder = load_model(order.model), order.release, order.builder
    pins, _, findings = pin_model(model, order.pins, release, dla=builder.dla is not None)
    plugins = {f"./{name}": path for name, path in copy_plugins(order.plugins, folder).items()}
    asked = [name for name, path in plugins.items() if waits_to_be_asked(path, release)]
    main = _Engines(order, model, folder, "", builder, list(flags.shared_flags(release, builder, list(plugins), asked)))
    steps = main.build([*flags.typing_flags(release, order.allowed), *pins, *_calibration(model, order, folder)])
    for number, info in enumerate(order.index.samples):
        output = f"outputs/{receipt.sample_name(number)}"
        steps += [f"# {info.label!a}", main.infer(f"sample-{number:06d}", order.samples, number, info, output)]
    probes, index = order.probes or (order.samples, SampleIndex(samples=[]))
    for number, info in enumerate(index.samples):
        steps.append(main.infer(f"probe-{number:06d}", probes, number, info, f"{PROOF}/{receipt.probe_name(number)}"))
    layers, profile = f"--exportLayerInfo={PROOF}/{receipt.LAYERS}", f"{PROOF}/{receipt.PROFILE}"
    steps.append(step("timing", [*main.timing(receipt.TIMES), _DETAILED, layers]))
    steps.append(optional_step("layer-times", [*main.usual(), "--duration=0", f"--exportProfile={profile}"], profile))
    if order.fp32_model:
        on_gpu = builder.model_copy(update={"dla": None})
        shared = list(flags.shared_flags(release, on_gpu, list(plugins), asked))
        twin = _Engines(order, load_model(order.fp32_model), folder, "fp32/", on_gpu, shared)
        steps += twin.build(flags.typing_flags(release, None if order.allowed is None else []))
        steps.append(step("timing-fp32", twin.timing(receipt.FP32_TIMES)))
    write_script(folder, release, list(main.spans), steps, order.facts)
    return [*findings, *_findings(model, order)]


def pin_model(
    model: ir.Model, pins: Mapping[str, Precision], release: Release, *, dla: bool = False
) -> tuple[list[str], dict[str, str], list[Finding]]:
    """Changes the model until trtexec can pin it. Returns the flags, and every node's name with its former one."""
    parts, findings = spell_out(model, pins, release)
    former = {node: parts.get(name_of(node), name_of(node)) for node in model.graph.all_nodes()}
    words = flags.pin_flags(model, {**pins, **{part: pins[whole] for part, whole in parts.items()}}, release, dla=dla)
    return words, {name_of(node): name for node, name in former.items()}, findings


def usual_sample(index: SampleIndex, profiles: Sequence[Profile]) -> int:
    """The first of those that are closest to the first profile's usual shapes, by ratio."""

    def distance(number: int) -> float:
        pairs = [(index.samples[number].shapes[n], s.opt) for p in profiles[:1] for n, s in p.shapes.items()]
        return sum(abs(math.log((a + 1) / (b + 1))) for shape, opt in pairs for a, b in zip(shape, opt, strict=True))

    return min(range(len(index.samples)), key=distance)


class _Engines:
    """One graph in the bundle, under `place`, with the commands that build and run it."""

    def __init__(
        self, order: Order, model: ir.Model, folder: Path, place: str, builder: Builder, shared: Sequence[str]
    ) -> None:
        self._order, self._folder, self._place, self._builder, self._shared = order, folder, place, builder, shared
        self._bindings = bindings_of(model, order.interface, int64=order.release >= (10, 0))
        _check_names(self._bindings)
        self.spans = {place + name: spans for name, spans in _engines(order.profiles, self._bindings).items()}
        save_model(model, folder / place)
        (folder / place / "inputs").mkdir()

    def build(self, precision: Sequence[str]) -> list[str]:
        rest = [*precision, *flags.builder_flags(self._order.release, self._builder), _DETAILED, *self._shared]
        return [
            step(
                "build-" + engine.removesuffix(".engine").replace("/", "-"),
                [f"--onnx={self._place}{MODEL_FILE}", f"--saveEngine={engine}", *flags.profile_flags(spans), *rest],
            )
            for engine, spans in self.spans.items()
        ]

    def infer(self, name: str, samples: Path, number: int, info: SampleInfo, output: str) -> str:
        words = self._feed(samples, number, info, name.removeprefix("sample-"))
        return step(name, [*words, f"--exportOutput={output}", *flags.once_flags(self._order.release)])

    def usual(self) -> list[str]:
        order = self._order
        number = usual_sample(order.index, order.profiles)
        words = self._feed(order.samples, number, order.index.samples[number], f"{number:06d}")
        return [*words, *flags.copy_flags(order.release)]

    def timing(self, result: str) -> list[str]:
        words = flags.timing_flags(self._order.release, dla=self._builder.dla is not None)
        return [*self.usual(), *words, f"--exportTimes={PROOF}/{result}"]

    def _feed(self, samples: Path, number: int, info: SampleInfo, stem: str) -> list[str]:
        """Writes a sample, and returns the flags that run it. No tensor's name becomes a path."""
        sample = read_tensors(sample_path(samples, number))
        values = {name: info.values[name] for name in info.values if name in self._bindings.shape_tensors}
        engine = _engine_for(info, info.shapes | values, self.spans)
        shapes = {name: (info.shapes | values)[name] for name in self.spans[engine]}
        files = {}
        for position, spec in enumerate(self._bindings.inputs):
            if spec.name not in values:
                files[spec.name] = f"{self._place}inputs/{stem}-{position}.bin"
                (self._folder / files[spec.name]).write_bytes(_raw(sample[spec.name], spec, info.label))
        words = [f"--loadEngine={engine}", *([f"--loadInputs={flags.pairs(files)}"] if files else [])]
        return [*words, *([f"--shapes={flags.sizes(shapes)}"] if shapes else []), *self._shared]


def _calibration(model: ir.Model, order: Order, folder: Path) -> list[str]:
    """trtexec's calibrator is the entropy one, and reads no other's cache."""
    if not (scales := attached_scales(model)):
        return []
    number = cache_number(order.facts.get("tensorrt") or ".".join(map(str, order.release)))
    (folder / "calibration.cache").write_bytes(f"TRT-{number}-EntropyCalibration2\n{cache_lines(scales)}".encode())
    return ["--calib=calibration.cache"]


def _check_names(bindings: Bindings) -> None:
    """trtexec splits its flags at commas and quotes, and writes names into its JSON as they are."""
    for role, specs, marks in (("input", bindings.inputs, ",'"), ("output", bindings.outputs, '"\\')):
        for spec in specs:
            if set(spec.name) & set(marks) or not spec.name.isprintable():
                message = f"trtexec cannot handle the name of the {role} {spec.name!r}."
                raise InputError(message, f"Export the model with a name free of {' and '.join(marks)}.")


def _engines(profiles: Sequence[Profile], bindings: Bindings) -> dict[str, dict[str, Span]]:
    """One engine for each profile, since trtexec 8 builds no more. It takes a shape tensor's values as its shape."""
    dynamic = {spec.name for spec in bindings.inputs if spec.dynamic}  # It refuses shapes for a static model.
    spans = [
        {name: span for name, span in profile.shapes.items() if name in dynamic}
        | {name: span for name, span in profile.values.items() if name in bindings.shape_tensors}
        for profile in profiles or [Profile()]
    ]
    return {"model.engine" if len(spans) == 1 else f"model-{n}.engine": each for n, each in enumerate(spans)}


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
        message = f"The script builds one engine for each of the {len(order.profiles)} profiles, so none is accepted."
        yield Finding(code="engine-per-profile", severity="info", message=message, fix="Use `--executor` for one.")
    if order.builder.dla and not order.builder.dla.gpu_fallback:
        message = "Without GPU fallback, trtexec lets no kernel convert the inputs and outputs to the DLA's formats."
        fix = "If the build fails, set `builder.dla.gpu_fallback: true`. The audit names what then runs on the GPU."
        yield Finding(code="dla-direct-io", message=message, fix=fix)
