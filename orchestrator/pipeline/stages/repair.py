"""Makes the prepared model one that its target takes, and its profiles ones that can run."""

from typing import Any, NamedTuple

from orchestrator.core.record import Record
from orchestrator.core.repairs import Repair
from orchestrator.core.tensors import Profile, SampleIndex, SampleInfo
from orchestrator.graph.outline import ModelFacts
from orchestrator.graph.support.release import Release
from orchestrator.pipeline.stages.handles import ModelFiles, Samples
from orchestrator.pipeline.task import Input, Notes, Task

_WORK = "orchestrator.pipeline.work"


class Params(NamedTuple):
    release: Release
    enabled: bool
    plugins: bool
    pinned: dict[str, list[int | None]] = {}
    untied: list[str] = []
    baked_batch: int | None = None
    bounds: list[dict[str, list[int]]] = []


class Repaired(ModelFacts):
    """Its findings say what is still refused. Without repairs, its folder holds no model."""

    repairs: list[Repair] = []
    random: bool = False
    needs_bounds: bool = False
    """Whether a limit is met or missed only at the profiles' greatest shapes."""


class CornerParams(NamedTuple):
    profiles: list[Profile]
    stated: list[Profile]
    seen: list[SampleInfo]
    real: SampleIndex
    repair: bool


class Corners(Notes):
    profiles: list[Profile]
    baked_batch: int | None = None


class ReferenceParams(NamedTuple):
    frozen: dict[str, Any]
    fixed_noise: bool
    baked_batch: int | None


class Agreement(Record):
    samples: int = 0
    error: float | None = None
    output: str | None = None


def task(prepared: Input, params: Params) -> Task[Repaired]:
    return Task("prepare", f"{_WORK}.repair:run", Repaired, params, {"model": prepared})


def corners(prepared: Input, params: CornerParams, samples: Samples) -> Task[Corners]:
    return Task("samples", f"{_WORK}.corners:run", Corners, params, {"model": prepared, "samples": samples.folder})


def reference_model(model: ModelFiles, params: ReferenceParams) -> Task[Notes]:
    """The model with no other change than those without which it could not be a reference."""
    return Task("reference", f"{_WORK}.repair:as_reference", Notes, params, model.files, {"label": model.label})


def agreement(repaired: Input, original: ModelFiles, samples: Samples) -> Task[Agreement]:
    files = original.files | {"repaired": repaired, "samples": samples.folder}
    return Task("repair", f"{_WORK}.repair:compare", Agreement, None, files)
