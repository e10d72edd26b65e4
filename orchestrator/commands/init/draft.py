"""Measures a model for its first recipe, through the stages that `run` will then find in the cache."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.commands.init.sources import Source, from_recipe, guessed_shapes, readings
from orchestrator.commands.init.thresholds import UNMEASURED, Gate, propose
from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.core.tensors import Interface, Span
from orchestrator.pipeline.context import Context
from orchestrator.pipeline.scheduler import Scheduler, Workspace
from orchestrator.pipeline.stages.handles import Samples
from orchestrator.pipeline.stages.plan import protect
from orchestrator.recipe.load import LoadedRecipe
from orchestrator.recipe.lock import LockedPlan
from orchestrator.recipe.model import RECIPE_VERSION, Recipe
from orchestrator.recipe.names import safe_name
from orchestrator.recipe.paths import resolve
from orchestrator.recipe.textfile import absolute

_MOST_SAMPLES = 8
"""How many are measured."""
_FEWEST_TO_SPLIT = 4


@dataclass
class Draft:
    model: str
    source: Source = field(default_factory=lambda: {"random": 8})
    interface: Interface = field(default_factory=lambda: Interface(inputs=[], outputs=[]))
    shapes: dict[str, list[int]] = field(default_factory=dict)
    """Guessed, for random samples."""
    spans: dict[str, Span] = field(default_factory=dict)
    """What the real samples that were read span."""
    split: bool = False
    measured: int = 0
    """How many samples the thresholds rest on. None do where there is no reference."""
    gates: dict[str, Gate] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def draft_recipe(workspace: Workspace, model: str, samples: Sequence[str], path: Path) -> Draft:
    """`model` and `samples` start from the current folder, and `path` is where the recipe will be."""
    if "://" not in model and not os.path.isfile(resolve(Path.cwd(), model)):  # noqa: PTH113
        raise InputError(f"{model} is not a file.", "Give the path of an ONNX model.")
    path = absolute(path)
    # Paths are tried from the current folder, since the recipe's own may not exist yet.
    spelled = {text: from_recipe(text, path.parent) for text in (model, *samples)}
    drafter = _Drafter(Draft(model), Scheduler(workspace, f"init {safe_name(path.stem)}"), path)
    draft = drafter.draft
    draft.interface = drafter.context().inputs.interface
    if not draft.interface.inputs:
        raise InputError(f"{model} has no inputs.", "Export it with the tensors that vary as inputs.")
    drafter.measure(drafter.choose_source(samples) if samples else drafter.choose_random())
    draft.model, draft.source = spelled[model], _moved(draft.source, path.parent)
    return draft


def _moved(source: Source, base: Path) -> Source:
    moved = dict(source)
    for key in source.keys() & {"files", "loader"}:
        paths = source[key]
        moved[key] = from_recipe(paths, base) if isinstance(paths, str) else [from_recipe(each, base) for each in paths]
    if "inputs" in source:
        moved["inputs"] = {name: _moved(files, base) for name, files in source["inputs"].items()}
    return moved


@dataclass(frozen=True)
class _Drafter:
    draft: Draft
    scheduler: Scheduler
    path: Path

    def context(self, source: Source | None = None) -> Context:
        data: dict[str, Any] = {
            "version": RECIPE_VERSION,
            "name": "draft",
            "model": {"path": self.draft.model, "shapes": self.draft.shapes},
            "calibration": {"samples": source or self.draft.source},
            "validation": {"split": 0.5} if self.draft.split else {},
            "acceptance": {"outputs": {"*": UNMEASURED.limits}},
        }
        try:
            recipe = Recipe.model_validate(data)
        except ValidationError as error:
            problem = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(f"{self.draft.model}: {problem}.", "Give a local ONNX file and its samples.") from None
        return Context(LoadedRecipe(recipe, self.path, Path.cwd()), recipe, self.scheduler)

    def choose_random(self) -> Context:
        draft = self.draft
        draft.shapes, draft.split = guessed_shapes(draft.interface.inputs), True
        draft.notes.append(
            "Random samples are weak evidence: real inputs give other ranges and other errors. "
            "Run `init` again with --samples."
        )
        if draft.shapes:
            draft.notes.append("The sizes in model.shapes are guesses. Give the range that you will use.")
        return self.context()

    def choose_source(self, paths: Sequence[str]) -> Context:
        draft, errors = self.draft, []
        for source in readings(paths, Path.cwd(), draft.interface.inputs):
            most = _MOST_SAMPLES * source.get("batch", 1)
            few = source | {"limit": min(most, source.get("limit", most))}
            try:
                inputs = self.context(few).inputs
                count = len(inputs.samples("calibration").labels)
            except InputError as error:
                errors.append(error)
                continue
            draft.source, draft.split = source, count >= _FEWEST_TO_SPLIT
            draft.spans = inputs.profiles[0].shapes if inputs.profiles else {}
            draft.notes += _source_notes(source, draft.split)
            return self.context(few if count == _MOST_SAMPLES else source)
        raise errors[0]

    def measure(self, context: Context) -> None:
        """On both sides of the split: the error of some models varies tenfold from sample to sample."""
        draft, inputs = self.draft, context.inputs
        sets = [inputs.samples("calibration"), *([inputs.samples("validation")] if draft.split else [])]
        try:
            references = [context.outputs.reference(samples) for samples in sets]
        except InputError as error:
            if error.code != "reference-required":
                raise
            draft.gates = {spec.name: UNMEASURED for spec in draft.interface.outputs}
            draft.notes.append(f"The recipe will not run yet. {error.message} {error.fix}")
            return
        graph, scales, noises = context.plans.graph(self._protection(context, sets[0])), [], []
        for samples, reference in zip(sets, references, strict=True):
            assert reference is not None
            scales.append(context.outputs.compare(reference, reference, samples, "validate", None).outputs)
            if not isinstance(outputs := context.outputs.emulate(graph, samples, "validate", None), str):
                noises.append(context.outputs.compare(outputs, reference, samples, "validate", None).outputs)
            draft.measured += len(samples.labels)
        for spec in draft.interface.outputs:
            draft.gates[spec.name] = propose(spec, *([each[spec.name] for each in found] for found in (scales, noises)))

    def _protection(self, context: Context, samples: Samples) -> LockedPlan:
        space = context.plans.space({}).plus({"ranges": context.plans.ranges(samples, {})})
        locked = self.scheduler.run(protect(space), "range").result
        if locked.plan:
            reasons = sorted((group.reason for group in locked.plan), key=lambda text: not text.startswith("overflow"))
            self.draft.notes.append(
                f"Plain FP16 is unsafe here ({listing(reasons, 2)}). "
                "The noise was measured with those nodes in FP32, and `precision.auto` searches for such a plan."
            )
        return locked


def _source_notes(source: Source, split: bool) -> list[str]:
    notes = []
    if any("scale" in each for each in (source, *source.get("inputs", {}).values())):
        notes.append(
            "The images' preprocessing is a guess. Set `resize`, `scale`, `mean` and `std` as the model was trained, "
            "and review the thresholds if that changes the outputs' scale."
        )
    if source.get("cast"):
        notes.append("The samples' types are not the model's, so `cast: true` converts them.")
    if "batch" in source:
        left = f", and `limit` leaves out those after the first {source['limit']}" if "limit" in source else ""
        notes.append(f"The model takes batches of {source['batch']}, so `batch` joins the samples{left}.")
    if not split:
        notes.append(f"With fewer than {_FEWEST_TO_SPLIT} samples none is held out, so the verdict says less.")
    return notes
