"""Passes over the samples on ONNX Runtime."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.graph.calibrate.measure import calibrate
from orchestrator.graph.emulation.probes import measure_ranges
from orchestrator.graph.emulation.ranges import Ranges
from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import CannotRunError, Session, open_session
from orchestrator.graph.files import MODEL_FILE, load_model
from orchestrator.graph.prepare.normalise import prepare_file
from orchestrator.pipeline.results import RESULT, Notes
from orchestrator.pipeline.task import Job
from orchestrator.samples.store import Tensors, read_folder, sample_path, write_tensors
from orchestrator.search.hazards import watched_tensors


def reference(job: Job) -> None:
    wanted, label = job.params["outputs"], job.hints["label"]
    try:
        with _as_exported(job) as session:
            for index, outputs in _outputs(job, session):
                if missing := [name for name in wanted if name not in outputs]:
                    raise InputError(
                        f"The reference {label} has no output {listing(missing)}.", "Give it the model's names."
                    )
                write_tensors(sample_path(job.out / "outputs", index), {name: outputs[name] for name in wanted})
    except CannotRunError as error:
        fix = "If the model needs plugins, set `reference` to another model, stored outputs or `engine: fp32`."
        raise InputError(error.message, f"Check the samples. {fix}", code="reference-required") from None


def emulate(job: Job) -> None:
    with _unless_unavailable(job), open_session(emulation_graph(_model(job, "graph")), "the emulated model") as session:
        for index, outputs in _outputs(job, session):
            write_tensors(sample_path(job.out / "outputs", index), outputs)


def ranges(job: Job) -> None:
    found, model = Ranges(), _model(job, "model")
    with _unless_unavailable(job):
        samples = zip(job.params["labels"], read_folder(job.files["samples"]), strict=True)
        found = measure_ranges(emulation_graph(model), samples, watched_tensors(model), job.progress)
    found.save(job.out / "ranges.json")


def scales(job: Job) -> None:
    method, percentile = job.params["method"], job.params["percentile"]
    found, findings = calibrate(
        _model(job, "model"),
        lambda: read_folder(job.files["samples"]),
        method,
        percentile,
        job.progress,
        job.files.get("cache"),
    )
    found.save(job.out / "scales.json")
    Notes(findings=findings).save(job.out / RESULT)


def _model(job: Job, name: str) -> ir.Model:
    return load_model(job.files[name] / MODEL_FILE)


def _outputs(job: Job, session: Session) -> Iterator[tuple[int, Tensors]]:
    labels = job.hints["labels"]
    for index, feed in enumerate(read_folder(job.files["samples"])):
        job.progress(f"sample {index + 1} of {len(labels)}")
        try:
            yield index, session.run(feed)
        except CannotRunError as error:
            raise CannotRunError(f"{error.message} (on {labels[index]})") from None


@contextmanager
def _as_exported(job: Job) -> Iterator[Session]:
    """The user's own file where ONNX Runtime takes it, so that the reference owes nothing to the rewrite."""
    path, label = job.files["model"], job.hints["label"]
    try:
        session = Session(path, label)
    except CannotRunError:
        with open_session(prepare_file(path, label, opset=13).model, label) as upgraded:
            yield upgraded
        return
    with closing(session):
        yield session


@contextmanager
def _unless_unavailable(job: Job) -> Iterator[None]:
    """A model with plugins can still be built and run as an engine."""
    notes = Notes()
    try:
        yield
    except CannotRunError as error:
        notes = Notes(unavailable=error.message)
    notes.save(job.out / RESULT)
