"""Findings on the samples of a run: what was not read, and what makes them weak evidence."""

from pathlib import Path

from orchestrator.core.findings import Finding, listing
from orchestrator.core.tensors import Overlap
from orchestrator.pipeline.inputs import Inputs, Role
from orchestrator.pipeline.scheduler import result, task
from orchestrator.pipeline.trials import Trials
from orchestrator.recipe.lock import lock_path
from orchestrator.recipe.paths import expand, resolve
from orchestrator.samples.leftovers import passed_over

_ROLES: tuple[Role, ...] = ("calibration", "validation")


def sample_findings(trials: Trials) -> list[Finding]:
    findings = unread_files(trials.inputs) + _overlap(trials)
    if any(trials.inputs.samples(role).index.random for role in _ROLES):
        message = "Random samples are weak evidence: real inputs give other ranges and other errors."
        findings.append(Finding(code="random-samples", message=message, fix="Give a few real inputs."))
    return findings


def unread_files(inputs: Inputs) -> list[Finding]:
    """Never cached, since a file that is not read is in no key."""
    sources = [inputs.source(role)[0] for role in _ROLES]
    patterns = {pattern for source in sources for given in (source, *source.inputs.values()) for pattern in given.files}
    return passed_over(sorted(patterns), inputs.loaded.base, _used_otherwise(inputs))


def unsearched_outputs(trials: Trials) -> list[Finding]:
    """The search passes over an output that has nothing to judge. Validation, on other samples, may not notice."""
    inputs = trials.inputs
    samples = inputs.samples("calibration")
    if inputs.one_sample_set or (reference := trials.reference(samples)) is None:
        return []
    outputs = trials.compare(reference, reference, samples, "search", None).outputs
    if not (names := [f"'{name}'" for name, error in outputs.items() if error.unjudged and name in inputs.gates]):
        return []
    message = f"No calibration sample has anything to judge in {listing(names)}, so the search had no guide there."
    return [Finding(code="search-not-guided", message=message, fix="Add calibration samples that do.")]


def _used_otherwise(inputs: Inputs) -> list[Path]:
    loaded, recipe, options = inputs.loaded, inputs.recipe, inputs.stages.workspace.options
    named = filter(None, (recipe.model.path, recipe.reference.model, recipe.calibration.cache))
    return [
        *(loaded.path, lock_path(loaded.path), options.artifacts, *options.outputs),
        *(resolve(loaded.base, text) for text in named),
        *(path for pattern in recipe.reference.outputs or () for path in expand(loaded.base, pattern)),
    ]


def _overlap(trials: Trials) -> list[Finding]:
    steered = trials.recipe.precision.auto or trials.quantised
    if not (steered or trials.recipe.calibration.samples):
        return []
    calibration, validation = map(trials.inputs.samples, _ROLES)
    if calibration.folder.digest == validation.folder.digest:
        shared = labels = validation.labels
        message = "The verdict rests on the calibration samples, so it says less about new inputs."
        fix = "Give `validation.samples`, or hold some out with `validation.split: 0.5`."
    else:
        files, labels = {"calibration": calibration.folder, "validation": validation.folder}, validation.labels
        found = result(Overlap, trials.stages.run(task("samples", "samples:overlap", (), {}, files), None))
        shared = [labels[position] for position in found.positions]
        message = f"{len(shared):,} of {len(labels):,} validation samples hold data that is also among the calibration "
        message += f"samples ({listing(shared)}), so the verdict says less about new inputs."
        fix = "Remove them from one of the two sets. Contents are compared, so look for copies under other names."
    finding = Finding(
        code="validation-is-calibration", severity="warning" if steered else "info", message=message, fix=fix
    )
    return [finding] if shared else []
