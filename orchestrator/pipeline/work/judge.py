"""Compares outputs with the reference's, and an engine's kernels with the plan."""

import json

from orchestrator.accuracy.compare import compare, row_disagreement
from orchestrator.accuracy.likeness import likeness
from orchestrator.engine.audit import audit_engine
from orchestrator.graph.plan import Plan
from orchestrator.pipeline.results import RESULT, Audited
from orchestrator.pipeline.task import Job
from orchestrator.samples.store import Tensors, read_folder, read_tensors, sample_path


def outputs(job: Job) -> None:
    reference, candidate, inputs = (read_folder(job.files[name]) for name in ("reference", "outputs", "samples"))
    compare(reference, candidate, inputs, job.params["labels"], job.params["metrics"], job.hints["base"]).save(
        job.out / RESULT
    )


def copied(job: Job) -> None:
    likeness(read_folder(job.files["reference"]), read_folder(job.files["outputs"])).save(job.out / RESULT)


def rows(job: Job) -> None:
    """Identical rows must give the same outputs, unless the model itself treats them differently."""

    def read(name: str) -> Tensors:
        return read_tensors(sample_path(job.files[name], job.params["position"]))

    feed = read("samples")
    count = len(next(iter(feed.values())))
    first, each = row_disagreement(read("outputs"), count)
    if "reference" in job.files:
        expected, given = row_disagreement(read("reference"), count)
        for name in given.keys() & first.keys():
            spread = abs(given[name].astype("float64") - expected[name]).max(initial=0)
            if spread > 1e-4 * abs(given[name].astype("float64")).max(initial=0):
                first[name] = each[name]
    rest = read("outputs")  # a mask may come from an output that has no rows
    judged = compare(
        [rest | first], [rest], [feed], ["identical rows"], job.params["metrics"], job.hints["base"], pictures=False
    )
    kept = {name: error for name, error in judged.outputs.items() if name in each and first[name] is not each[name]}
    judged.model_copy(update={"outputs": kept}).save(job.out / RESULT)


def audit(job: Job) -> None:
    plan = Plan.load(job.files["plan"])
    default = plan.policy.default
    found, findings = audit_engine(
        json.loads(job.files["inspector"].read_bytes()),
        plan.rules,
        plan=plan.precisions(),
        default=None if default in ("fp32", "as-is") else default,
        weak=plan.policy.weak,
        renamed=plan.fused,
    )
    Audited(audit=found, findings=findings).save(job.out / RESULT)
