"""Says what a run would do, without doing any of it."""

from collections.abc import Callable
from typing import Literal

from orchestrator.core.findings import Finding
from orchestrator.core.record import Record
from orchestrator.pipeline import explain
from orchestrator.pipeline.attempt import refuse_code
from orchestrator.pipeline.evidence import measure
from orchestrator.pipeline.row import scope_of
from orchestrator.pipeline.scheduler import Pending, Stages, Workspace
from orchestrator.pipeline.trials import Graph, Trials
from orchestrator.pipeline.tuning import Tuner
from orchestrator.recipe.load import LoadedRecipe


class Forecast(Record):
    name: str
    status: Literal["run", "cached", "skipped"]
    reasons: list[str] = []


class Preview(Record):
    name: str
    stages: list[Forecast]
    findings: list[Finding] = []


def preview(workspace: Workspace, loaded: LoadedRecipe) -> Preview:
    """What `run` would do, and why. It runs no stage."""
    refuse_code(loaded, workspace.options)
    trials = Trials(loaded, loaded.recipe, Stages(workspace, scope_of(loaded), preview=True))
    forecasts = [_forecast(name, step) for name, step in _steps(trials).items()]
    return Preview(
        name=scope_of(loaded),
        stages=[*forecasts, Forecast(name="report", status="run", reasons=["always"])],
        findings=trials.setup.findings,
    )


def _steps(trials: Trials) -> dict[str, Callable[[], object] | None]:
    inputs, builder = trials.inputs, trials.setup.builder

    def graph() -> Graph:
        return trials.plan(Tuner(trials).tuned().tuning)

    def engine() -> object:
        return builder and trials.build(graph(), builder)

    steps: dict[str, Callable[[], object] | None] = {
        "prepare": lambda: inputs.prepared,
        "samples": lambda: inputs.profiles,
        "reference": lambda: trials.reference(inputs.samples("validation")),
        "calibrate": lambda: trials.scales,
        "search": lambda: Tuner(trials).tuned(),
        "plan": graph,
        "build": engine if builder else None,
        "validate": lambda: measure(
            trials, graph(), trials.build(graph(), builder) if builder and trials.setup.runner else None
        ),
        "ranges": lambda: explain.headroom(trials, graph()),
    }
    needed = {
        "calibrate": trials.quantised,
        "search": trials.recipe.precision.auto,
        "ranges": trials.policy.default not in ("fp32", "bf16"),
    }
    return {name: step for name, step in steps.items() if needed.get(name, True)}


def _forecast(name: str, step: Callable[[], object] | None) -> Forecast:
    if step is None:
        return Forecast(name=name, status="skipped", reasons=["nothing installed builds for the target"])
    try:
        step()
    except Pending as pending:
        changed = [
            reason if reason in _PLAIN or reason.endswith(".") else f"{reason} changed" for reason in pending.reasons
        ]
        if pending.stage == name:
            return Forecast(name=name, status="run", reasons=changed)
        cause = f" ({', '.join(changed)})" if pending.stage == "model" else ""
        return Forecast(name=name, status="run", reasons=[f"if {pending.stage}{cause} gives another result"])
    return Forecast(name=name, status="cached")


_PLAIN = ("never run", "not in the cache", "--force")
