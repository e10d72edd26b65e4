"""The search as one cached task. Its measurements are cached tasks of their own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.core.host import Device, Runtime
from orchestrator.core.record import Record
from orchestrator.core.report import Candidate, Prediction
from orchestrator.core.tensors import Profile
from orchestrator.execution.task import ONCE, Input, Job, Notes, Task
from orchestrator.graph.interface.steps import OutputSteps
from orchestrator.pipeline.context import Context
from orchestrator.pipeline.tasks.handles import Expected
from orchestrator.pipeline.tasks.space import Settings, Space
from orchestrator.recipe.acceptance import DatasetGate, OutputGate
from orchestrator.recipe.detections import Detections
from orchestrator.recipe.lock import LockedPlan
from orchestrator.recipe.precision import SearchBudget

if TYPE_CHECKING:
    from orchestrator.pipeline.tune.case import Case


class OnEngines(Record):
    """All that shapes the search's engines, besides their graphs."""

    runtime: Runtime
    device: Device | None
    switches: dict[str, str]
    builder: dict[str, Any]
    profiles: list[Profile]


class Params(NamedTuple):
    """All that shapes the result. Some of it is only here for the key, and reaches the search through its `Case`."""

    precision: Settings
    thresholds: dict[str, OutputGate]
    budget: SearchBudget
    asked: LockedPlan
    """The rewrites that the recipe names."""
    catalogue: bool
    """Whether to try the others."""
    last: LockedPlan
    """The plan of a stale lock entry, which is tried first."""
    engines: OnEngines | None
    """None where no engine can run."""
    dataset: Sequence[DatasetGate]
    detections: Detections | None
    output_steps: OutputSteps
    max_latency_ms: float | None
    max_end_to_end_ms: float | None
    min_speedup: float | None
    prediction: Prediction
    held_out: bool
    """Whether the verdict rests on other samples."""
    thrifty: bool
    """Whether a large model gets fewer builds than the budget has, since the recipe states no number."""
    on_target: bool
    """Whether the engines run on the GPU that they are for."""


class Result(Notes):
    plan: LockedPlan
    passed: bool
    on_engine: bool
    error_ratio: float | None = None
    latency_ms: float | None = None
    cut_short: list[str] = []
    """The keys of `precision.budget` that ended it."""
    candidates: list[Candidate] = []


def task(params: Params, files: Mapping[str, Input], base: Path | None) -> Task[Result]:
    return Task("search", f"{__name__}:run", Result, params, files, base=base)


def open_case(context: Context, stage: str, space: Space, *sets: Expected) -> "Case":
    """For the tasks that drive others. It opens the model, so a cached run never asks for one."""
    from orchestrator.pipeline.tune.case import Case

    return Case(context, stage, space, *sets)


def run(job: Job[Params], case: "Case") -> Result:
    from orchestrator.graph.rewrites.catalogue import CATALOGUE
    from orchestrator.pipeline.tune.bench import CachedBench
    from orchestrator.pipeline.tune.emulator import CachedEmulator
    from orchestrator.search.accuracy.in_emulation import EmulatedSearch
    from orchestrator.search.budget import Budget, builds_worth_it
    from orchestrator.search.find import Search
    from orchestrator.search.goal import Goal
    from orchestrator.search.lock_form import pack, unpack
    from orchestrator.search.margin import Margin
    from orchestrator.search.offers import Offers
    from orchestrator.search.speed.builder import BEYOND_DEFAULTS, BuilderKnob
    from orchestrator.search.speed.knob import Knob
    from orchestrator.search.speed.quantisation import PlacementKnob, UnquantiseKnob
    from orchestrator.search.target_choices import usable_on

    params, space = job.params, case.space
    budget = Budget(params.budget.max_seconds, params.budget.max_builds)
    if params.thrifty:
        computing_nodes = sum(node not in space.units.planner.static for node in space.units.nodes)
        budget.be_thrifty(builds_worth_it(computing_nodes))
    emulator, bench = CachedEmulator(case), CachedBench(case)
    emulated = EmulatedSearch(space, case.samples, emulator, budget, job.progress, Margin(params.held_out))
    offers = Offers(space, case.context.part.profiles.usual_shapes, CATALOGUE if params.catalogue else ())
    goal = Goal(params.max_latency_ms, params.min_speedup, params.max_end_to_end_ms)
    plain, knobs = unpack(params.asked, space), list[Knob]()
    if params.on_target:
        settings = usable_on(space.target.release, case.context.recipe.builder.left_open(BEYOND_DEFAULTS))
        knobs = [PlacementKnob(space, plain), UnquantiseKnob(space, plain), BuilderKnob(settings)]
    search = Search(emulated, bench, offers, plain, goal, knobs, on_target=params.on_target)
    found = search.run(last=unpack(params.last, space, strict=False))

    errors = [bench.errors[candidate] for candidate in found.unseen if candidate in bench.errors]
    if errors and any(finding.code == "no-plan" for finding in found.findings):
        # A candidate that never ran might have passed. As an error, this is not cached.
        raise errors[0]
    if not found.best.passed and "max_seconds" in budget.cut_short:
        (job.out / ONCE).touch()  # The next search finds this one's measurements in the cache, and gets further.
    return Result(
        plan=pack(found.best.candidate, space, found.gains, found.speedup, found.own_route_speedup),
        passed=found.best.passed,
        on_engine=found.best.evidence == "engine",
        error_ratio=found.best.ratio if found.best.passed else None,
        latency_ms=found.latency_ms,
        cut_short=sorted(budget.cut_short),
        candidates=found.tried,
        findings=found.findings + offers.findings + bench.findings,
    )
