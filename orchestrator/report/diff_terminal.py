"""A comparison of two reports, for the terminal."""

from collections.abc import Sequence

from rich.text import Text

from orchestrator.core.findings import listing
from orchestrator.report.diff import Change, Diff, Figure
from orchestrator.report.tables import Table
from orchestrator.report.terminal import banner, paragraphs, table
from orchestrator.report.wording import EVIDENCE, MISSING, number, printable, size


def render(diff: Diff) -> Text:
    sides = [
        (label, side.name, side.verdict, EVIDENCE[side.evidence])
        for label, side in (("before", diff.before), ("after", diff.after))
    ]
    return paragraphs(
        [_headline(diff)],
        table(Table(("", "Report", "Verdict", "Evidence"), "tist", sides)),
        [Text(printable(f"Note: {note}"), "yellow") for note in diff.notes],
        _figures(diff.accuracy, f"Accuracy (margin {diff.accuracy_margin * 100:g}%)"),
        _figures(diff.latency, f"Latency (margin {diff.latency_margin * 100:g}%) and size"),
        _changes(diff.checks, "Checks"),
        _changes(diff.plan, "Plan"),
        _changes(diff.toolchain, "Toolchain"),
    )


def _headline(diff: Diff) -> Text:
    if diff.regressed:
        return banner("regressed", listing(diff.regressions))
    if not diff.compared:
        return banner("not-comparable", "The reports share no measurement, so nothing was judged.")
    return Text("No regression found.", "bold")


def _figures(figures: Sequence[Figure], heading: str) -> list[Text]:
    rows = [
        (
            figure.name,
            *(size(v) if v and figure.name.endswith("_bytes") else number(v, 4) for v in (figure.before, figure.after)),
            MISSING if figure.change is None else f"{'+' if figure.change > 0 else ''}{number(figure.change * 100)}%",
            figure.status,
        )
        for figure in figures
    ]
    return table(Table(("", "Before", "After", "Worse by", "Status"), "innns", rows), heading)


def _changes(changes: Sequence[Change], heading: str) -> list[Text]:
    lines = [
        f"  {change.name}: {change.before or MISSING} -> {change.after or MISSING}"
        + (f" ({listing(change.nodes, 6)})" if change.nodes else "")
        for change in changes
    ]
    return [Text(heading if lines else f"{heading}: unchanged", "bold"), *(Text(printable(line)) for line in lines)]
