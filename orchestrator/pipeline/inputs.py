"""The stages that bring in what a recipe names: its model, its samples and its stored outputs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from orchestrator.accuracy.gate import gates_for, metric_files, metric_parameters
from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding
from orchestrator.core.tensors import Interface, Profile, SampleIndex
from orchestrator.graph.outline import ModelFacts
from orchestrator.pipeline.cache.store import Entry
from orchestrator.pipeline.hub import current_commit
from orchestrator.pipeline.profiles import complete_profiles, stated_profiles
from orchestrator.pipeline.results import WeightFiles
from orchestrator.pipeline.scheduler import Stages, result, task
from orchestrator.pipeline.task import Input
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.recipe.load import LoadedRecipe
from orchestrator.recipe.model import Recipe
from orchestrator.recipe.paths import expand, resolve
from orchestrator.recipe.sources import SampleSource
from orchestrator.recipe.textfile import display
from orchestrator.samples.locate import ProbeIndex, Split, source_files

Role = Literal["calibration", "validation"]
_SAMPLE_CODE = ("samples", "recipe/sources.py", "recipe/paths.py")


@dataclass(frozen=True)
class ModelFiles:
    label: str
    files: dict[str, Input]
    """`model`, and any external weights."""


@dataclass(frozen=True)
class Samples:
    role: str
    folder: Input
    index: SampleIndex

    @property
    def labels(self) -> list[str]:
        return [info.label for info in self.index.samples]


class Inputs:
    """Each part is made, or fetched from the cache, when it is first asked for."""

    def __init__(self, loaded: LoadedRecipe, recipe: Recipe, stages: Stages, opset: int = 0) -> None:
        """`recipe` is the loaded one or a fallback of it. `opset` is the least that its types need."""
        self.loaded, self.recipe, self.stages, self._opset = loaded, recipe, stages, opset
        self._samples: dict[Role, Samples] = {}
        self.findings: list[Finding] = []

    def file(self, text: str, *key: str) -> Input:
        """A file that the recipe names under `key`."""
        path = resolve(self.loaded.base, text)
        try:
            return self.stages.workspace.cache.input(path)
        except InputError as error:
            message = f"{self.loaded.where(key)}: {'.'.join(key)}: {error.message}"
            raise InputError(message, "Correct the path. It is relative to the recipe's folder.") from None

    @cached_property
    def model(self) -> ModelFiles:
        source = self.recipe.model
        if source.export:
            return self._with_weights("The exported model", self.exported().input("model.onnx"))
        return self.named_model(source.path or "", source.sha256, "model", "path")

    def named_model(self, text: str, sha256: str | None, *key: str) -> ModelFiles:
        if re.match(r"[a-z][a-z0-9+]+://", text, re.IGNORECASE):
            params = {"uri": text, "sha256": sha256}
            if text.startswith("hf://") and not sha256:
                params["commit"], warnings = current_commit(text, self.stages.workspace.cache.memo_dir)
                self.findings += [finding for finding in warnings if finding not in self.findings]
            fetch = task("model", "fetch:fetch", (), params, {})
            return self._with_weights(text.partition("?")[0], self.stages.run(fetch, key[0]).input("model.onnx"))
        file = self.file(text, *key)
        if sha256 and sha256 != file.digest:
            raise InputError(
                f"{display(file.path)} has the sha256 {file.digest}, but the recipe expects {sha256}.",
                "If the file was meant to change, update model.sha256.",
            )
        return self._with_weights(display(file.path), file)

    @cached_property
    def prepared(self) -> Entry:
        params = {"opset": self._opset}
        hints = {"label": self.model.label}
        return self.stages.run(task("prepare", "prepare:prepare", ("graph",), params, self.model.files, hints), "")

    @cached_property
    def facts(self) -> ModelFacts:
        facts = result(ModelFacts, self.prepared)
        return facts.model_copy(update={"findings": self.findings + facts.findings})

    @property
    def interface(self) -> Interface:
        return self.facts.interface

    @cached_property
    def gates(self) -> dict[str, OutputGate]:
        try:
            return gates_for(self.recipe.acceptance, self.interface)
        except InputError as error:
            place = self.loaded.where(["acceptance", "outputs"])
            raise InputError(f"{place}: {error.message}", error.fix, code=error.code) from None

    @cached_property
    def metrics(self) -> tuple[dict[str, Any], dict[str, Input]]:
        """What shapes a comparison: parameters, and the user's metric scripts."""
        scripts = {f"metric {name}": self.file(name, "acceptance") for name in metric_files(self.recipe.acceptance)}
        return metric_parameters(self.gates), scripts

    @cached_property
    def stated_profiles(self) -> list[Profile]:
        return stated_profiles(self.recipe.model, self.interface, self.loaded.where(["model", "shapes"]))

    @cached_property
    def profiles(self) -> list[Profile]:
        infos = [*self.samples("calibration").index.samples, *self.samples("validation").index.samples]
        return complete_profiles(self.stated_profiles, self.interface, infos)

    @property
    def one_sample_set(self) -> bool:
        return self.source("calibration") == self.source("validation")

    def source(self, role: Role) -> tuple[SampleSource, Split | None]:
        calibration, validation = self.recipe.calibration, self.recipe.validation
        own, other = (calibration, validation) if role == "calibration" else (validation, calibration)
        source = own.samples or other.samples
        assert source is not None
        share = validation.split
        return source, Split(share=share, seed=validation.seed, held_out=role == "validation") if share else None

    def source_key(self, role: Role) -> tuple[dict[str, Any], dict[str, Input]]:
        """All that decides a set of samples, apart from the model. Where the files lie is no part of it."""
        source, split = self.source(role)
        try:
            files = self.inputs(source_files(source, self.loaded.base))
        except InputError as error:
            place = self.loaded.where([role if getattr(self.recipe, role).samples else _OTHER[role], "samples"])
            raise InputError(f"{place}: {error.message}", error.fix, code=error.code) from None
        paths = {"files": True, "depends": True, "inputs": {"__all__": {"files"}}}
        settings = source.model_dump(mode="json", exclude_defaults=True, exclude=paths)  # type: ignore[arg-type]
        return {"source": settings, "split": split and split.model_dump(), "order": list(files)}, files

    def samples(self, role: Role) -> Samples:
        role = "validation" if self.one_sample_set else role
        if role not in self._samples:
            params, files = self.source_key(role)
            params |= {"inputs": _dump(self.interface.inputs), "profiles": _dump(self.stated_profiles)}
            hints = {"source": self.source(role)[0], "base": self.loaded.base}
            work = task("samples", "samples:load", _SAMPLE_CODE, params, files, hints)
            entry = self.stages.run(work, role)
            self._samples[role] = Samples(role, entry.input("samples"), result(SampleIndex, entry))
        return self._samples[role]

    @cached_property
    def probes(self) -> Samples | None:
        """Samples at the corners of the profiles."""
        if not any(profile.shapes for profile in self.profiles):
            return None
        real = self.samples("validation")
        params = {"inputs": _dump(self.interface.inputs), "profiles": _dump(self.profiles), "labels": real.labels}
        work = task("samples", "samples:probes", _SAMPLE_CODE, params, {"samples": real.folder}, {"index": real.index})
        index = result(ProbeIndex, entry := self.stages.run(work, "probes"))
        return Samples("probes", entry.input("samples"), index) if index.samples else None

    def stored_outputs(self, stage: str, paths: Mapping[str, Path], shapes_like: Input | None = None) -> Input:
        """Outputs of the validation samples that were produced elsewhere."""
        real = self.samples("validation")
        params = {"outputs": _dump(self.interface.outputs), "order": list(paths), "count": len(real.labels)}
        files = {f"outputs {label}": file for label, file in self.inputs(paths).items()}
        files |= {"reference": shapes_like} if shapes_like else {}
        work = task(stage, "samples:outputs", _SAMPLE_CODE, params, files, {"index": real.index})
        return self.stages.run(work, "stored").input("outputs")

    def inputs(self, paths: Mapping[str, Path]) -> dict[str, Input]:
        return {label: self.stages.workspace.cache.input(path) for label, path in paths.items()}

    def exported(self) -> Entry:
        export = self.recipe.model.export
        paths: dict[str, Path] = {}
        assert export is not None
        for pattern in export.inputs:
            if not (found := expand(self.loaded.base, pattern, aliases=True)):
                place = self.loaded.where(["model", "export", "inputs"])
                raise InputError(f"{place}: no file matches {pattern!r}.", "Paths are relative to the recipe's folder.")
            paths |= {f"{pattern} #{number}": path for number, path in enumerate(found, 1)}
        params, hints = {"command": export.command}, {"base": str(self.loaded.base)}
        work = task("model", "fetch:export", ("samples/command.py",), params, self.inputs(paths), hints)
        return self.stages.run(work, "model")

    def _with_weights(self, label: str, model: Input) -> ModelFiles:
        scan = task("prepare", "prepare:scan", ("graph/files.py",), {}, {"model": model}, {"label": label})
        names = result(WeightFiles, self.stages.run(scan, "scan")).names
        beside = all((model.path.parent / name).exists() for name in names)
        folder = model.path.parent if beside else model.path.resolve().parent
        return ModelFiles(label, {"model": model} | self.inputs({f"weights {name}": folder / name for name in names}))


_OTHER: dict[Role, Role] = {"calibration": "validation", "validation": "calibration"}


def _dump(records: list[Any]) -> list[Any]:
    return [record.model_dump(mode="json") for record in records]
