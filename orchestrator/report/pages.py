"""The files that present a report."""

from pathlib import Path

from orchestrator.core.report import Report
from orchestrator.report import junit, markdown, webpage


def write_pages(report: Report, folder: Path) -> None:
    """No page shows `stages` or `artifacts`, so a run that differs only in those can reuse them."""
    # As report.json has it, where every figure is finite or None.
    report = Report.model_validate_json(report.model_dump_json())
    folder.mkdir(parents=True, exist_ok=True)
    for name, render in (("report.html", webpage.render), ("report.md", markdown.render), ("junit.xml", junit.render)):
        (folder / name).write_text(render(report), encoding="utf-8", newline="\n")
