"""One pass over a folder of samples on ONNX Runtime."""

from collections.abc import Iterator
from typing import Any

from orchestrator.graph.emulation.session import CannotRunError, Session
from orchestrator.pipeline.task import Job
from orchestrator.samples.steps import Roller
from orchestrator.samples.store import Tensors, read_folder


def outputs_of(session: Session, job: Job[Any]) -> Iterator[Tensors]:
    """For the job's file `samples`, which its hint `labels` names."""
    labels, roller = job.hints["labels"], Roller(job.files["samples"], session.run)
    for index, feed in enumerate(read_folder(job.files["samples"])):
        job.progress(f"sample {index + 1} of {len(labels)}")
        try:
            yield roller.step(index, feed)
        except CannotRunError as error:
            raise CannotRunError(f"{error.message} (on {labels[index]})") from None
