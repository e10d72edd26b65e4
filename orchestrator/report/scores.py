"""The tables of scores over a labelled set, and of a stateful model's error by step."""

from orchestrator.core.measurements import Check
from orchestrator.core.report import Report
from orchestrator.report.tables import Table
from orchestrator.report.wording import MISSING, number

_STEPS_SHOWN = 8


def dataset(report: Report) -> Table:
    rows = [
        (
            score.name,
            number(score.reference, 4),
            "not finite" if score.candidate is None else number(score.candidate, 4),
            number(score.loss),
            " to ".join(map(number, score.interval)) if score.interval else MISSING,
            f"{score.samples:,}",
        )
        for score in report.dataset
    ]
    return Table(("Metric", "Reference", "Candidate", "Loss", "95% interval", "Samples"), "innnnn", rows)


def steps(report: Report) -> Table:
    """A few evenly spread steps, from the first to the last."""
    series = {
        f"{output}.{metric}": values
        for output in report.output_details
        for metric, values, _ in gated_series(report, output)
    }
    count = max(map(len, series.values()), default=0)
    shown = sorted({round(at * (count - 1) / (_STEPS_SHOWN - 1)) for at in range(_STEPS_SHOWN)}) if count else []
    rows = [(name, *(cell(values[step]) for step in shown)) for name, values in series.items()]
    return Table(("Step", *(str(step + 1) for step in shown)), "i" + "n" * len(shown), rows)


def gated_series(report: Report, output: str) -> list[tuple[str, list[float | None], Check | None]]:
    """The gated metrics, or else the largest error."""
    by_step, checks = report.output_details[output].by_step, {check.name: check for check in report.checks}
    gated = [metric for metric in by_step if f"{output}.{metric}" in checks] or ["max_abs"]
    return [(metric, by_step[metric], checks.get(f"{output}.{metric}")) for metric in gated if metric in by_step]


def cell(value: float | None) -> str:
    return "not finite" if value is None else number(value)
