"""Gathers what a search needs, and runs its task."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.execution.parallel import passes_side_by_side
from orchestrator.execution.scheduler import Done
from orchestrator.execution.task import Input
from orchestrator.pipeline.context import Context
from orchestrator.pipeline.data.sources import has_one_set
from orchestrator.pipeline.tasks.handles import Expected, files_of
from orchestrator.pipeline.tasks.space import Settings
from orchestrator.pipeline.tune import task as searching
from orchestrator.recipe.lock import LockedPlan


def search(context: Context, last: LockedPlan | None, *, force: bool) -> Done[searching.Result]:
    """Search on the calibration samples, trying the `last` plan first. `force` ignores a cached result."""
    part, judge = context.part, context.judge
    samples, asked_sites = part.feeds.calibration, part.plans.asked.plan.sites()
    # Both are a pass over every sample, so they run side by side. The ranges are then taken from the cache.
    passes: list[Callable[[], Input | None]] = [
        partial(judge.reference.outputs, samples),
        partial(part.plans.ranges, samples, asked_sites),
    ]
    reference, _ = passes_side_by_side(context.scheduler.workspace, passes, len(passes) * len(samples.labels))
    if reference is None:
        message = "The search compares with the FP32 engine (`reference.engine`), and no engine can run here."
        raise InputError(message, "Search on a machine with a GPU, and commit the lock file.", code="stale-lock")

    space = part.plans.space(asked_sites, "").plus({"ranges": part.plans.ranges(samples, asked_sites)})
    sets = [Expected(samples, reference), *probe_sets(context)]
    files = space.files | files_of(*sets) | judge.metrics.scripts | judge.labels.search_files()
    if context.setup.runner:
        files |= part.engines.plugins
    task = searching.task(_params(context, space.settings, last), files, judge.metrics.base)
    open_case = partial(searching.open_case, context, "search", space, *sets)
    return context.scheduler.run(task, "", force=force, using=open_case)


def probe_sets(context: Context) -> list[Expected]:
    """The probes that a search judges, as a list of one set.

    It is empty for fixed shapes, and where the model fails at a corner of its profile, which validation reports.
    """
    probes = context.part.feeds.search_probes
    with suppress(InputError):
        if probes and (reference := context.judge.reference.outputs(probes, recorded=False)):
            return [Expected(probes, reference)]
    return []


def unsearched_outputs(context: Context) -> list[Finding]:
    """A warning for outputs in which the search had nothing to judge. Validation, on other samples, may not notice."""
    judge, samples = context.judge, context.part.feeds.calibration
    if has_one_set(context.recipe):
        return []
    reference = judge.reference.outputs(samples)
    if reference is None:
        return []
    outputs = judge.compare(reference, reference, samples, "search", None).outputs
    names = [f"'{name}'" for name, error in outputs.items() if error.unjudged and name in judge.gates]
    if not names:
        return []
    message = f"No calibration sample has anything to judge in {listing(names)}, so the search had no guide there."
    return [Finding(code="search-not-guided", message=message, fix="Add calibration samples that do.")]


def _params(context: Context, settings: Settings, last: LockedPlan | None) -> searching.Params:
    part, recipe, runner = context.part, context.recipe, context.setup.runner
    engines = None
    if runner:
        builder = recipe.builder.model_dump(exclude={"timeout", "timing_cache"})
        engines = searching.OnEngines(
            runtime=runner.runtime,
            device=runner.host.device,
            switches=runner.host.switches,
            builder=builder,
            profiles=part.profiles.all,
        )
    judges_speed = context.setup.on_target  # Another GPU's times say nothing about the target's.
    return searching.Params(
        precision=settings,
        thresholds=context.judge.gates,
        detections=context.judge.detections,
        output_steps=part.repaired.output_steps,
        budget=part.engines.budget(recipe.precision.budget),
        asked=part.plans.asked.plan,
        catalogue=recipe.precision.rewrites == "auto",
        last=last.without_gains() if last else LockedPlan(),
        engines=engines,
        dataset=context.judge.labels.gates,
        max_latency_ms=recipe.acceptance.max_latency_ms if judges_speed else None,
        max_end_to_end_ms=recipe.acceptance.max_end_to_end_ms if judges_speed else None,
        min_speedup=recipe.acceptance.min_speedup if judges_speed else None,
        prediction=part.emulator.prediction,
        held_out=part.feeds.holds_out,
        thrifty="max_builds" not in recipe.precision.budget.model_fields_set,
        on_target=runner is not None and judges_speed,
    )
