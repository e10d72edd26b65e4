"""The stages that say why a plan missed, and how close a passing one came to its limits."""

import math

from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Comparison
from orchestrator.core.report import TensorRange
from orchestrator.diagnosis import diagnose as diagnosis
from orchestrator.graph.emulation.ranges import Ranges
from orchestrator.graph.emulation.session import CUDA, CannotRunError, cuda_loads, open_session
from orchestrator.graph.plan import Plan
from orchestrator.graph.quantise.scales import Scales, drift_findings
from orchestrator.graph.values import name_of
from orchestrator.pipeline.results import RESULT, Diagnosed, Headroom
from orchestrator.pipeline.task import Job
from orchestrator.pipeline.work.bench import open_bench
from orchestrator.pipeline.work.emulator import open_descent
from orchestrator.recipe.lock import Tuning
from orchestrator.search.candidate import Proposal
from orchestrator.search.hazards import find_hazards
from orchestrator.search.in_emulation import Descent
from orchestrator.search.lock_form import unpack
from orchestrator.search.plan_space import Workbench

_MOST_HAZARDS = 5
_MOST_RANGES = 400


def headroom(job: Job) -> None:
    bench, plan = open_bench(job), Plan.load(job.files["plan"])
    findings = [hazard.finding("warning") for hazard in find_hazards(bench.units, plan, bench.ranges)[:_MOST_HAZARDS]]
    if "scales" in job.files:
        seen = Ranges.load(job.files["validation ranges"] / "ranges.json")
        peaks = {name: (abs(peak.value), peak.sample) for name in seen.high if (peak := seen.peak(name))}
        findings += drift_findings(Scales.load(job.files["scales"]), plan, peaks)
    Headroom(findings=findings, ranges=_along_the_graph(bench, plan)).save(job.out / RESULT)


def diagnose(job: Job) -> None:
    descent, _ = open_descent(job, "diagnose")
    proposal = unpack(Tuning.model_validate(job.params["search"]), descent.bench)
    missed = Comparison.model_validate(job.params["missed"])
    found, findings = diagnosis.diagnose(descent, proposal, missed, thorough=job.params["thorough"])
    if job.params["second_opinion"] and cuda_loads():
        findings.append(_second_opinion(descent, proposal))
    Diagnosed(diagnosis=found, findings=findings).save(job.out / RESULT)


def _along_the_graph(bench: Workbench, plan: Plan) -> list[TensorRange]:
    points = []
    for node in bench.units.nodes:
        name = name_of(node)
        peaks = [abs(peak.value) for value in node.outputs if (peak := bench.ranges.peak(name_of(value)))]
        if peaks and name in plan.nodes and plan.fused.get(name, name) == name:
            points.append(TensorRange(node=name, max_abs=max(peaks), precision=plan.nodes[name].precision))
    step = math.ceil(len(points) / _MOST_RANGES) or 1
    return [
        max(points[start : start + step], key=lambda point: point.max_abs or 0) for start in range(0, len(points), step)
    ]


def _second_opinion(descent: Descent, proposal: Proposal) -> Finding:
    """The typed graph itself on the GPU, by other kernels than TensorRT's."""
    bench, exam = descent.bench, descent.exam
    indices = range(len(exam.labels))
    try:
        with open_session(bench.typed(bench.plan(proposal), proposal), "the typed graph", CUDA) as session:
            ratio = exam.ratio(exam.mark(indices, (session.run(exam.feed(index)) for index in indices)))
    except CannotRunError as error:
        return Finding(code="second-opinion", severity="info", message=error.message)
    verdict = "meets" if ratio <= 1 else "misses"
    message = (
        f"On ONNX Runtime's CUDA provider the typed graph {verdict} the thresholds, at {ratio:.3g} times the limit."
    )
    return Finding(code="second-opinion", severity="info", message=message)
