"""The outputs of a typed graph on the CPU, with its tensors rounded."""

from orchestrator.core.record import Record
from orchestrator.pipeline.stages.handles import Samples
from orchestrator.pipeline.task import Input, Task


class Result(Record):
    unavailable: str | None = None
    """Why ONNX Runtime cannot run the graph. There are no outputs then."""


def task(stage: str, graph: Input, samples: Samples) -> Task[Result]:
    files = {"graph": graph, "samples": samples.folder}
    return Task(stage, "orchestrator.pipeline.work.emulate:run", Result, None, files, {"labels": samples.labels})
