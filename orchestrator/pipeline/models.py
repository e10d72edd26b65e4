"""The forms of a recipe's model: as the user gave it, in normal form, repaired, and as the reference."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.tensors import Profile, SampleInfo
from orchestrator.graph.outline import ModelFacts
from orchestrator.pipeline.hub import current_commit
from orchestrator.pipeline.scheduler import Done
from orchestrator.pipeline.stages import fetch, prepare
from orchestrator.pipeline.stages.handles import ModelFiles, Samples
from orchestrator.pipeline.task import Input, Notes
from orchestrator.recipe.paths import expand
from orchestrator.recipe.textfile import display

if TYPE_CHECKING:
    from orchestrator.pipeline.inputs import Inputs


class Models:
    """Each is made, or fetched from the cache, when it is first asked for."""

    def __init__(self, inputs: "Inputs", opset: int) -> None:
        self._inputs, self._opset = inputs, opset
        self._loaded, self._recipe, self._scheduler = inputs.loaded, inputs.recipe, inputs.scheduler
        self._findings: list[Finding] = []

    @cached_property
    def original(self) -> ModelFiles:
        source = self._recipe.model
        if source.export:
            return self._with_weights("The exported model", self.exported().input("model.onnx"))
        return self._named(source.path or "", source.sha256, "model", "path")

    def _named(self, text: str, sha256: str | None, *key: str) -> ModelFiles:
        if re.match(r"[a-z][a-z0-9+]+://", text, re.IGNORECASE):
            commit = None
            if text.startswith("hf://") and not sha256:
                commit, warnings = current_commit(text, self._scheduler.workspace.cache.memo_dir)
                self._findings += warnings
            fetched = self._scheduler.run(fetch.task(fetch.Params(text, sha256, commit)), key[0])
            return self._with_weights(text.partition("?")[0], fetched.input("model.onnx"))
        file = self._inputs.file(text, *key)
        if sha256 and sha256 != file.digest:
            raise InputError(
                f"{display(file.path)} has the sha256 {file.digest}, but the recipe expects {sha256}.",
                "If the file was meant to change, update model.sha256.",
            )
        return self._with_weights(display(file.path), file)

    def take_findings(self) -> list[Finding]:
        """The warnings since the last call, which no cached result can hold."""
        taken, self._findings = self._findings, []
        return taken

    @cached_property
    def prepared(self) -> Done[ModelFacts]:
        return self._scheduler.run(prepare.task(self.original, self._opset), "")

    def exported(self) -> Done[Notes]:
        export = self._recipe.model.export
        paths: dict[str, Path] = {}
        assert export is not None
        for pattern in export.inputs:
            if not (found := expand(self._loaded.base, pattern, aliases=True)):
                place = self._loaded.where(["model", "export", "inputs"])
                raise InputError(f"{place}: no file matches {pattern!r}.", "Paths are relative to the recipe's folder.")
            paths |= {f"{pattern} #{number}": path for number, path in enumerate(found, 1)}
        return self._scheduler.run(fetch.export(export.command, self._inputs.inputs(paths), self._loaded.base), "model")

    def _with_weights(self, label: str, model: Input) -> ModelFiles:
        names = self._scheduler.run(prepare.scan(model, label), "scan").result.names
        beside = all((model.path.parent / name).exists() for name in names)
        folder = model.path.parent if beside else model.path.resolve().parent
        return ModelFiles(
            label, {"model": model} | self._inputs.inputs({f"weights {name}": folder / name for name in names})
        )

    @property
    def repaired(self) -> Done[ModelFacts]:
        return self.prepared

    def runnable(self, profiles: list[Profile], samples: Sequence[SampleInfo]) -> list[Profile]:
        return profiles

    def reference(self, samples: Samples) -> ModelFiles:
        if other := self._recipe.reference.model:
            return self._named(other, None, "reference", "model")
        facts, precision = self.prepared.result, self._recipe.precision
        if facts.low_precision_nodes or (facts.quantised and precision.default == "as-is"):
            low = facts.low_precision_nodes
            what = f"computes {listing(low, 3)} in low precision" if low else "is quantised"
            raise InputError(
                f"{self.original.label} {what} already, so it cannot be its own reference.",
                "Name the FP32 export under `reference.model`, or stored outputs under `reference.outputs`.",
                code="reference-required",
            )
        return self.original
