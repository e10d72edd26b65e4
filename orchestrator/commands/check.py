"""Checks a recipe against its model. Builds nothing, and runs none of the recipe's code."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from orchestrator.accuracy.blind_spots import ungated_outputs
from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, Severity
from orchestrator.core.record import Record
from orchestrator.graph.files import MODEL_FILE
from orchestrator.graph.outline import Outline
from orchestrator.graph.precision.selectors import select
from orchestrator.pipeline.attempt import refuse_code
from orchestrator.pipeline.caveats import unread_files
from orchestrator.pipeline.inputs import Inputs
from orchestrator.pipeline.row import scope_of
from orchestrator.pipeline.scheduler import Pending, Stages, Workspace
from orchestrator.pipeline.trials import Trials
from orchestrator.pipeline.tuning import Tuner
from orchestrator.recipe.load import LoadedRecipe
from orchestrator.recipe.model import Recipe
from orchestrator.search.lock_form import unpack
from orchestrator.search.plan_space import Workbench


class Checked(Record):
    name: str
    findings: list[Finding] = []
    rules: dict[str, list[str]] = {}
    """The nodes that each override selects."""

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)


def check(workspace: Workspace, loaded: LoadedRecipe) -> Checked:
    """Every fault that can be found is reported, not only the first."""
    checker = _Checker(workspace, loaded)
    for recipe in (loaded.recipe, *(fallback for _, fallback in loaded.fallbacks)):
        checker.attempt(partial(checker.examine, recipe))
    findings = list({finding.message: finding for finding in checker.findings}.values())
    return Checked(name=scope_of(loaded), findings=findings, rules=checker.rules)


class _Checker:
    def __init__(self, workspace: Workspace, loaded: LoadedRecipe) -> None:
        self._loaded, self._stages = loaded, Stages(workspace, f"check {scope_of(loaded)}")
        self.findings: list[Finding] = []
        self.rules: dict[str, list[str]] = {}

    def attempt(self, step: Callable[[], object]) -> None:
        try:
            step()
        except InputError as error:
            self.findings.append(error.finding())

    def examine(self, recipe: Recipe) -> None:
        refuse_code(self._loaded, self._stages.workspace.options)
        trials = Trials(self._loaded, recipe, self._stages)
        inputs = trials.inputs
        if self._has_model(inputs):
            _ = inputs.prepared
            self.attempt(lambda: self._overrides(trials))
            self.attempt(lambda: inputs.metrics)
            self.attempt(lambda: self.findings.extend(ungated_outputs(inputs.gates, inputs.interface)))
            self.attempt(lambda: inputs.stated_profiles)
            if recipe.precision.auto and recipe is self._loaded.recipe:
                self.attempt(lambda: self._lock(trials))
        self.attempt(lambda: inputs.source_key("calibration"))
        self.attempt(lambda: inputs.source_key("validation"))
        self.findings += unread_files(inputs)

    def _has_model(self, inputs: Inputs) -> bool:
        if inputs.recipe.model.export is None:
            return True
        try:
            Inputs(self._loaded, inputs.recipe, replace(self._stages, preview=True)).exported()
        except Pending:
            message = "The model comes from an export command that has not run yet, so nothing is checked against it."
            self.findings.append(Finding(code="model-not-checked", severity="info", message=message))
            return False
        return True

    def _bench(self, trials: Trials) -> Workbench:
        folder = trials.inputs.prepared.folder
        outline = Outline.load(folder / "outline.json")
        selections = select(trials.recipe.precision.overrides, outline, trials.bench_hints["places"])
        self.rules |= {selection.rule: selection.nodes for selection in selections}
        return Workbench(folder / MODEL_FILE, outline, trials.policy, selections)

    def _overrides(self, trials: Trials) -> None:
        self.findings += self._bench(trials).units.planner.plan().findings

    def _lock(self, trials: Trials) -> None:
        entry, staleness = Tuner(trials).locked_entry()
        if entry and not staleness:
            unpack(entry, self._bench(trials))
        if staleness:
            severity: Severity = "error" if self._stages.workspace.options.locked else "warning"
            fix = "`trt-recipe run` searches and writes it."
            self.findings.append(Finding(code="stale-lock", severity=severity, message=staleness, fix=fix))
