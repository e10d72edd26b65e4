"""Takes in outputs that were produced elsewhere, and refuses those that are the reference's own."""

from collections.abc import Mapping
from pathlib import Path

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.measurements import Likeness
from orchestrator.pipeline.scheduler import result, task
from orchestrator.pipeline.task import Input
from orchestrator.pipeline.trials import Graph, Trials
from orchestrator.samples.locate import output_files

_STAGE = "validate"
_CODE = "reference-as-candidate"
_FIX = "Give the outputs that the engine produced."


def import_outputs(trials: Trials, graph: Graph, reference: Input) -> tuple[Input, list[Finding]]:
    paths = trials.stages.workspace.options.outputs
    files = output_files([str(path.absolute()) for path in paths], trials.inputs.loaded.base)
    _refuse_stored_reference(trials, files)
    outputs, names = trials.inputs.stored_outputs(_STAGE, files, reference), listing(list(files))
    message = f"The outputs come from {names}. Nothing shows which engine and device produced them."
    findings = [Finding(code="imported-outputs", severity="info", message=message)]
    like = _likeness(trials, outputs, reference, "likeness")
    if like.match == "none":
        return outputs, findings
    same = f"The outputs in {names} equal the reference's in every "
    same += "element" if like.match == "exact" else "printed digit"
    if not trials.recipe.acceptance.allow_exact and (why := _why_no_engine(trials, graph, reference, like)):
        fix = f"{_FIX} If it really gave these, add `--set acceptance.allow_exact=true`."
        raise InputError(f"{same}, {why}. They are taken for the reference's own.", fix, code=_CODE)
    message = f"{same}. An engine can be that exact here, but a copy of the reference's outputs would look the same."
    return outputs, [*findings, Finding(code="exact-outputs", message=message, fix="Check where they came from.")]


def _refuse_stored_reference(trials: Trials, files: Mapping[str, Path]) -> None:
    stored = output_files(trials.recipe.reference.outputs or (), trials.inputs.loaded.base)
    own = {path.resolve() for path in stored.values()}
    if both := [str(path) for path in files.values() if path.resolve() in own]:
        raise InputError(f"{listing(both)} is the reference itself, under `reference.outputs`.", _FIX, code=_CODE)


def _why_no_engine(trials: Trials, graph: Graph, reference: Input, like: Likeness) -> str | None:
    """Why an engine of this plan would not match so well. Whole numbers, such as classes, often do."""
    if not like.fractions:
        return None
    if like.match == "printed" and trials.setup.weak:
        return None  # Under weak typing TensorRT may choose FP32 throughout, which six digits cannot tell apart.
    emulated = trials.emulate(graph, trials.inputs.samples("validation"), _STAGE, "emulation")
    if isinstance(emulated, str):
        return "and no emulation shows that this model can be exact" if like.match == "exact" else None
    if _likeness(trials, emulated, reference, "emulated likeness").match == "none":
        return "though this plan's rounding changes them in emulation"
    if like.match == "exact" and any(graph.facts.summary.heavy_nodes.values()):
        return "though a GPU adds up products in another order, which changes the last bits"
    return None


def _likeness(trials: Trials, outputs: Input, reference: Input, slot: str) -> Likeness:
    work = task(_STAGE, "judge:copied", (), {}, {"outputs": outputs, "reference": reference})
    return result(Likeness, trials.stages.run(work, slot))
