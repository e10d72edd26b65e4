"""From a graph to an engine, its outputs and its time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from orchestrator.core.choices import BuildChoices
from orchestrator.core.measurements import Timing
from orchestrator.core.serving import ServingPoint
from orchestrator.engine.options import BuildOptions, RunOptions
from orchestrator.execution.cache.files import digest_json
from orchestrator.execution.scheduler import Done
from orchestrator.execution.task import Input, Notes
from orchestrator.pipeline.build.plans import Graph
from orchestrator.pipeline.data.profiles import Profiles
from orchestrator.pipeline.model.forms import Model
from orchestrator.pipeline.scope import Scope
from orchestrator.pipeline.tasks import build, infer, sweep
from orchestrator.pipeline.tasks.handles import Machine, Samples
from orchestrator.pipeline.toolchain import Builder
from orchestrator.recipe.paths import resolve
from orchestrator.recipe.precision import SearchBudget

Built = Done[Notes]
"""`model.engine` and `build.log`."""
Ran = Done["infer.Result"]
"""`outputs` and `inspector.json`."""

_SHAPING = {*BuildChoices.model_fields, "tf32", "hardware_compatibility", "version_compatible"}
_MEMORY_SHARE = 0.4
"""Of the GPU's, for the engines that are timed together. A Jetson's also holds everything else."""
_BUILD_BYTES = 2 * 2**30


class Engines:
    def __init__(self, scope: Scope, model: Model, profiles: Profiles) -> None:
        self._scope, self._model, self._profiles = scope, model, profiles
        self._setup, self._scheduler, self._settings = scope.setup, scope.scheduler, scope.recipe.builder
        self._runs: dict[str, Ran] = {}
        """The latest of each engine, by its digest."""

    def build(
        self,
        graph: Graph,
        builder: Builder,
        stage: str = "build",
        slot: str | None = "",
        parse_only: bool = False,
        in_fp32: Sequence[str] = (),
    ) -> Built:
        """With the recipe's builder settings, and those of the graph's plan where the recipe states none.

        Under weak typing, the nodes `in_fp32` are pinned besides the plan's.
        """
        settings, weak = self._settings.plus(graph.result.summary.builder), self._setup.weak
        options = settings.model_dump(include=_SHAPING)
        if weak:
            pins = graph.result.pins | dict.fromkeys(in_fp32, "fp32")
            options |= {"typing": "weak", "allowed": graph.result.types, "pins": pins}
        if settings.dla and graph.result.summary.default != "fp32":  # An FP32 engine to compare with is the GPU's.
            options |= {"dla_core": settings.dla.core, "gpu_fallback": settings.dla.gpu_fallback}
        profiles = [] if parse_only else self._profiles.all
        whole = BuildOptions(
            runtime=builder.runtime.kind,
            capability=builder.capability,
            profiles=profiles,
            parse_only=parse_only,
            **options,
        )
        parsed = graph.input(graph.result.parsed)
        task = build.task(
            stage, parsed, whole, self._machine(builder), self._at_once(builder), timed=builder.traits.slow_builds
        )
        return self._scheduler.run(task, slot)

    def run(
        self,
        engine: Built,
        samples: Samples,
        stage: str,
        slot: str | None,
        beside: Built | None = None,
        quick: bool = False,
    ) -> Ran:
        """On the setup's runner. `beside` is the engine that this one's time is compared with. `quick` is rough."""
        file, other = engine.input("model.engine"), beside.input("model.engine").digest if beside else None
        params = self._params(timed=samples.role != "probes", quick=quick)._replace(beside=other)
        kernels = self.kernels(file.digest if file.digest in self._runs else next(iter(list(self._runs)), ""))
        ran = self._scheduler.run(infer.task(stage, file, samples, params, self.runner, kernels), slot)
        self._runs[file.digest] = ran
        return ran

    def in_turns(self, engines: Sequence[Built], samples: Samples, stage: str) -> list[Timing]:
        """For engines that have run. Where they do not fit the GPU together, the first is timed with each group."""
        first, *rest = files = [engine.input("model.engine") for engine in engines]
        sizes = [f.path.stat().st_size + (self._runs[f.digest].result.device_memory_bytes or 0) for f in files]
        device = self.runner.host.device
        room = _MEMORY_SHARE * device.memory_bytes if device else 0
        count, timings = max(int(room // max(sizes)) - 1, 1), list[Timing]()
        for start in range(0, max(len(rest), 1), count):
            group = [(file, self.kernels(file.digest)) for file in (first, *rest[start : start + count])]
            task = infer.in_turns(stage, group, samples, self._params(timed=True), self.runner)
            anchor, *others = self._scheduler.run(task, None).result.timings
            timings = timings or [anchor]
            timings += [each.model_copy(update={"ms": each.ms * timings[0].ms / anchor.ms}) for each in others]
        return timings

    def sweep(self, engine: Built, samples: Samples, grid: sweep.Grid) -> list[ServingPoint]:
        """For an engine that has run."""
        file, params = engine.input("model.engine"), sweep.Params(self._params(timed=True), grid)
        task = sweep.task(file, samples, params, self.runner, self.kernels(file.digest))
        return self._scheduler.run(task, "").result.points

    @property
    def parallel_builds(self) -> int:
        """How many of a search's engines to build at once. 0 where none can run."""
        return self._at_once(self._setup.runner) if self._setup.runner else 0

    def budget(self, stated: SearchBudget) -> SearchBudget:
        """Where builds take minutes each and come one at a time, the default time limit allows for that."""
        seconds_per_build = self._setup.runner.traits.seconds_per_build if self._setup.runner else 0
        if not seconds_per_build or "max_seconds" in stated.model_fields_set:
            return stated
        return stated.model_copy(update={"max_seconds": stated.max_seconds + seconds_per_build * stated.max_builds})

    @cached_property
    def plugins(self) -> dict[str, Input]:
        names = enumerate(self._settings.plugins)
        return {f"plugin {number:03}": self._scope.file(name, "builder", "plugins") for number, name in names}

    def run_options(self) -> RunOptions:
        return self._params(timed=True).options

    def kernels(self, digest: str) -> Input | None:
        """What was compiled for the engine with this digest, if it has run."""
        ran = self._runs.get(digest)
        return ran.input(infer.KERNELS) if ran and infer.KERNELS in ran.entry.listing else None

    def _params(self, *, timed: bool, quick: bool = False) -> infer.Params:
        settings, runtime, device = self._settings, self.runner.runtime, self.runner.host.device
        options = RunOptions(
            runtime=runtime.kind,
            timed=timed,
            quick=quick,
            draws_noise=self._model.draws_own_noise,
            dla_core=settings.dla.core if settings.dla else None,
            version_compatible=settings.version_compatible,
        )
        gpu = device.model_dump(exclude={"memory_bytes"}) if device else None
        return infer.Params(options, runtime.version, gpu, self.runner.host.switches)

    @property
    def runner(self) -> Machine:
        assert self._setup.runner is not None
        return self._machine(self._setup.runner)

    def _at_once(self, builder: Builder) -> int:
        workspace = self._scheduler.workspace
        room, asked = workspace.executor.capacity(builder.host), workspace.options.most_builds
        if builder.traits.slow_builds:  # It chooses kernels by timing them, so it needs a GPU to itself.
            return min(room.machines, asked or room.machines)
        fitting = room.memory_bytes // _BUILD_BYTES if room.memory_bytes else room.cores
        return asked or max(min(room.cores // 2, fitting), 1)

    def _machine(self, builder: Builder) -> Machine:
        settings, host = self._settings, builder.host
        cache = settings.timing_cache and str(resolve(self._scope.base, settings.timing_cache))
        gpu = host.device and [host.device.name, host.device.capability]
        name = digest_json(
            [gpu, host.platform, builder.runtime.version, settings.hardware_compatibility, *host.switches.items()]
        )
        shared = self._scheduler.workspace.cache.memo_dir / f"timings-{name[:16]}"
        hints = {"timeout": settings.timeout, "timing_cache": cache, "shared_timings": str(shared)}
        return Machine(host, builder.runtime, self.plugins, hints)
