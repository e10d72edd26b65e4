"""Brings samples and stored outputs into the cache."""

from orchestrator.core.tensors import Interface, Overlap, Profile
from orchestrator.pipeline.results import RESULT
from orchestrator.pipeline.task import Job
from orchestrator.samples.load import write_samples
from orchestrator.samples.locate import Split
from orchestrator.samples.outputs import write_outputs
from orchestrator.samples.overlap import shared_samples
from orchestrator.samples.probes import write_probes
from orchestrator.samples.store import read_folder


def load(job: Job) -> None:
    split = Split(**job.params["split"]) if job.params["split"] else None
    index = write_samples(
        job.hints["source"], job.hints["base"], _interface(job), _profiles(job), job.out / "samples", split
    )
    index.save(job.out / RESULT)


def probes(job: Job) -> None:
    index = write_probes(job.files["samples"], job.hints["index"], _interface(job), _profiles(job), job.out / "samples")
    index.save(job.out / RESULT)


def outputs(job: Job) -> None:
    files = {label: job.files[f"outputs {label}"] for label in job.params["order"]}
    write_outputs(files, _interface(job), job.hints["index"], job.out / "outputs", job.files.get("reference"))


def overlap(job: Job) -> None:
    positions = shared_samples(read_folder(job.files["validation"]), read_folder(job.files["calibration"]))
    Overlap(positions=positions).save(job.out / RESULT)


def _interface(job: Job) -> Interface:
    return Interface(inputs=job.params.get("inputs", []), outputs=job.params.get("outputs", []))


def _profiles(job: Job) -> list[Profile]:
    return [Profile.model_validate(profile) for profile in job.params["profiles"]]
