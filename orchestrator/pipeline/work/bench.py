"""Opens the prepared model with a recipe's precision settings, for every stage that makes plans."""

from orchestrator.graph.emulation.ranges import Ranges
from orchestrator.graph.files import MODEL_FILE
from orchestrator.graph.outline import Outline
from orchestrator.graph.plan import Policy
from orchestrator.graph.precision.selectors import Selection, select
from orchestrator.graph.quantise.scales import Scales
from orchestrator.pipeline.task import Job
from orchestrator.recipe.model import Override
from orchestrator.search.plan_space import Workbench


def open_bench(job: Job) -> Workbench:
    outline, scales = outline_of(job), job.files.get("scales")
    found = [
        Ranges.load(job.files[name] / "ranges.json") for name in ("ranges", "validation ranges") if name in job.files
    ]
    return Workbench(
        job.files["model"] / MODEL_FILE,
        outline,
        Policy.model_validate(job.params["policy"]),
        selections(job, outline),
        Ranges.union(found),
        Scales.load(scales) if scales else None,
    )


def outline_of(job: Job) -> Outline:
    return Outline.load(job.files["model"] / "outline.json")


def selections(job: Job, outline: Outline) -> list[Selection]:
    return select([Override.model_validate(rule) for rule in job.params["overrides"]], outline, job.hints["places"])
