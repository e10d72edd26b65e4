"""The stages that turn a precision plan into a graph, an engine and measurements."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.core.measurements import Comparison
from orchestrator.graph.plan import QUANTISED, Policy
from orchestrator.pipeline.cache.store import Entry
from orchestrator.pipeline.inputs import Inputs, ModelFiles, Samples
from orchestrator.pipeline.results import Notes, Planned
from orchestrator.pipeline.scheduler import Stages, result, task
from orchestrator.pipeline.task import Input
from orchestrator.pipeline.toolchain import Builder, Setup, choose_setup, precisions
from orchestrator.recipe.load import LoadedRecipe
from orchestrator.recipe.lock import Tuning
from orchestrator.recipe.model import Override, Recipe
from orchestrator.recipe.paths import resolve
from orchestrator.samples.locate import output_files

BENCH_CODE = ("graph", "accuracy", "pipeline/work/bench.py", "recipe/lock.py")
_CPU_CODE = ("graph", "samples/store.py")
_ALL_FP32 = {"default": "fp32", "unquantised": "fp32", "io": "keep"}
_SHAPING = {"workspace", "optimization_level", "tf32", "hardware_compatibility", "version_compatible"}


@dataclass(frozen=True)
class Graph:
    """A plan, lowered."""

    entry: Entry
    facts: Planned


class Trials:
    """A `slot` names the part that a task plays in the run. None is a trial of the search."""

    def __init__(self, loaded: LoadedRecipe, recipe: Recipe, stages: Stages) -> None:
        self.recipe, self.stages = recipe, stages
        try:
            self.setup: Setup = choose_setup(recipe, stages.workspace.executor.hosts())
        except InputError as error:
            raise InputError(f"{loaded.where(['target'])}: {error.message}", error.fix, code=error.code) from None
        self.inputs = Inputs(loaded, recipe, stages, self._opset())
        settings = recipe.precision
        self.policy = Policy(
            default="fp32" if settings.mode == "fp32" else settings.default,
            unquantised=self.setup.unquantised,
            io=settings.io,
            fuse_layernorm=settings.fuse_layernorm and self.setup.has_layernorm,
            weak=self.setup.weak,
        )
        self.quantised = bool(precisions(recipe) & set(QUANTISED))

    def check_overrides(self) -> None:
        """Before any slow stage, so that a mistyped rule costs no time."""
        if self.recipe.precision.overrides:
            params, files = self._rules(self.recipe.precision.overrides), {"model": self.inputs.prepared.input()}
            self.stages.run(task("plan", "plan:check", ("graph",), params, files, self.bench_hints), "overrides")

    def bench_key(self) -> tuple[dict[str, Any], dict[str, Input]]:
        """All that shapes a graph besides the search's choices."""
        params = {"policy": self.policy.model_dump(), **self._rules(self.recipe.precision.overrides)}
        files = {"model": self.inputs.prepared.input()}
        if self.quantised:
            files["scales"] = self.scales.input("scales.json")
        if self.policy.default in QUANTISED:
            files["ranges"] = self.ranges(self.inputs.samples("calibration")).input()
        return params, files

    @cached_property
    def bench_hints(self) -> dict[str, Any]:
        count = len(self.recipe.precision.overrides)
        return {"places": [self.inputs.loaded.where(["precision", "overrides", index]) for index in range(count)]}

    def plan(self, tuning: Tuning, slot: str | None = "") -> Graph:
        params, files = self.bench_key()
        params["search"] = tuning.compact()
        return self._graph("plan", params, files, slot)

    def uniform(self, precision: str) -> Graph:
        """The model with no overrides in FP32 or in a low type, to compare with."""
        default = _ALL_FP32 if precision == "fp32" else {"default": precision}
        params, files = self.bench_key() if precision in QUANTISED else ({}, {"model": self.inputs.prepared.input()})
        params |= {"policy": self.policy.model_dump() | default, "overrides": [], "search": {}}
        return self._graph(f"plan-{precision}", params, files, "")

    @cached_property
    def scales(self) -> Entry:
        settings, samples = self.recipe.calibration, self.inputs.samples("calibration")
        files = {"model": self.inputs.prepared.input(), "samples": samples.folder}
        if settings.cache:
            files["cache"] = self.inputs.file(settings.cache, "calibration", "cache")
        params = {"method": settings.method, "percentile": settings.percentile}
        return self.stages.run(task("calibrate", "cpu:scales", _CPU_CODE, params, files), "")

    def ranges(self, samples: Samples) -> Entry:
        files = {"model": self.inputs.prepared.input(), "samples": samples.folder}
        params = {"labels": samples.labels}
        work = task("ranges", "cpu:ranges", (*_CPU_CODE, "accuracy/hazards.py"), params, files)
        return self.stages.run(work, samples.role)

    def reference(self, samples: Samples) -> Input | None:
        """None where it is the FP32 engine, and no engine can run."""
        settings, inputs = self.recipe.reference, self.inputs
        if settings.engine:
            runner = self.setup.runner
            if runner is None:
                return None
            engine = self.build(self.uniform("fp32"), runner, "build-fp32")
            return self.run(engine, runner, samples, "reference", samples.role).input("outputs")
        if settings.outputs and samples.role == "validation":
            return inputs.stored_outputs("reference", output_files(settings.outputs, inputs.loaded.base))
        model = inputs.named_model(settings.model, None, "reference", "model") if settings.model else self._own_model()
        params = {"outputs": [spec.name for spec in inputs.interface.outputs]}
        hints = {"label": model.label, "labels": samples.labels}
        work = task("reference", "cpu:reference", _CPU_CODE, params, model.files | {"samples": samples.folder}, hints)
        return self.stages.run(work, samples.role).input("outputs")

    def build(self, graph: Graph, builder: Builder, stage: str = "build", slot: str | None = "") -> Entry:
        settings, weak = self.recipe.builder, self.setup.weak
        options = settings.model_dump(include=_SHAPING) | {
            "runtime": builder.runtime.kind,
            "capability": builder.capability,
            "profiles": [profile.model_dump() for profile in self.inputs.profiles],
        }
        if weak:
            options |= {"typing": "weak", "allowed": graph.facts.types, "pins": graph.facts.pins}
        if settings.dla:
            options |= {"dla_core": settings.dla.core, "gpu_fallback": settings.dla.gpu_fallback}
        device = builder.host.device
        # Classic TensorRT picks its kernels by timing them on the GPU that it builds on.
        tuned_on = device.name if device and builder.runtime.kind == "tensorrt" else None
        params = {"options": options, "tensorrt": builder.runtime.version, "gpu": tuned_on, "os": builder.host.platform}
        files = {"graph": graph.entry.input("network" if weak else "graph"), **self.plugins}
        work = task(stage, "engines:build", ("engine",), params, files, self._engine_hints, builder.host)
        return self.stages.run(work, slot)

    def run(
        self, engine: Entry, runner: Builder, samples: Samples, stage: str, slot: str | None, beside: str | None = None
    ) -> Entry:
        """`beside` names the engine that this one's timing is compared with, so that both are timed together."""
        settings, device = self.recipe.builder, runner.host.device
        options = {
            "runtime": runner.runtime.kind,
            "timed": samples.role != "probes",
            "dla_core": settings.dla.core if settings.dla else None,
            "version_compatible": settings.version_compatible,
        }
        gpu = device.model_dump(exclude={"memory_bytes"}) if device else None
        params = {"options": options, "tensorrt": runner.runtime.version, "gpu": gpu, "beside": beside}
        files = {"engine": engine.input("model.engine"), "samples": samples.folder, **self.plugins}
        code = ("engine", "samples/store.py")
        return self.stages.run(task(stage, "engines:run", code, params, files, self._engine_hints, runner.host), slot)

    def emulate(self, graph: Graph, samples: Samples, stage: str, slot: str | None) -> Input | str:
        """The outputs, or why there are none."""
        files, hints = {"graph": graph.entry.input("graph"), "samples": samples.folder}, {"labels": samples.labels}
        entry = self.stages.run(task(stage, "cpu:emulate", _CPU_CODE, {}, files, hints), slot)
        return result(Notes, entry).unavailable or entry.input("outputs")

    def compare(self, outputs: Input, reference: Input, samples: Samples, stage: str, slot: str | None) -> Comparison:
        metrics, scripts = self.inputs.metrics
        files = {"outputs": outputs, "reference": reference, "samples": samples.folder, **scripts}
        params, hints = {"metrics": metrics, "labels": samples.labels}, {"base": self.inputs.loaded.base}
        entry = self.stages.run(task(stage, "judge:outputs", ("accuracy",), params, files, hints), slot)
        return result(Comparison, entry)

    def _graph(self, stage: str, params: dict[str, Any], files: dict[str, Input], slot: str | None) -> Graph:
        params["mode"] = self.recipe.precision.mode
        entry = self.stages.run(task(stage, "plan:lower", BENCH_CODE, params, files, self.bench_hints), slot)
        return Graph(entry, result(Planned, entry))

    def _own_model(self) -> ModelFiles:
        facts = self.inputs.facts
        if facts.low_precision_nodes or (facts.quantised and self.policy.default == "as-is"):
            low = facts.low_precision_nodes
            what = f"computes {listing(low, 3)} in low precision" if low else "is quantised"
            raise InputError(
                f"{self.inputs.model.label} {what} already, so it cannot be its own reference.",
                "Name the FP32 export under `reference.model`, or stored outputs under `reference.outputs`.",
                code="reference-required",
            )
        return self.inputs.model

    def _opset(self) -> int:
        """Low-precision scales came with opset 19, and BF16 convolutions with 22."""
        needs = {"bf16": 22, "fp8": 19, "int8": 13 if self.setup.weak else 19}
        return max((needs.get(precision, 0) for precision in precisions(self.recipe)), default=0)

    @staticmethod
    def _rules(overrides: list[Override]) -> dict[str, Any]:
        return {"overrides": [rule.model_dump(exclude_none=True) for rule in overrides]}

    @cached_property
    def plugins(self) -> dict[str, Input]:
        names = enumerate(self.recipe.builder.plugins)
        return {f"plugin {number:03}": self.inputs.file(name, "builder", "plugins") for number, name in names}

    @cached_property
    def _engine_hints(self) -> dict[str, Any]:
        settings, base = self.recipe.builder, self.inputs.loaded.base
        return {
            "timeout": settings.timeout,
            "timing_cache": settings.timing_cache and str(resolve(base, settings.timing_cache)),
        }
