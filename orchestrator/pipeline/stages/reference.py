"""The expected outputs: those of the model as it was exported, on ONNX Runtime."""

from typing import NamedTuple

from orchestrator.pipeline.stages.handles import ModelFiles, Samples
from orchestrator.pipeline.task import Notes, Task


class Params(NamedTuple):
    outputs: list[str]


def task(model: ModelFiles, samples: Samples, outputs: list[str]) -> Task[Notes]:
    files, hints = model.files | {"samples": samples.folder}, {"label": model.label, "labels": samples.labels}
    return Task("reference", "orchestrator.pipeline.work.reference:run", Notes, Params(outputs), files, hints)
