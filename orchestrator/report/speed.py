"""What made an engine faster than the plain one, and where its time now goes."""

from orchestrator.core.findings import listing
from orchestrator.core.report import Report
from orchestrator.report.tables import Table
from orchestrator.report.wording import MISSING, number, shorten


def rewrites(report: Report) -> Table:
    used = report.plan.rewrites if report.plan else {}
    rows = [
        (
            name,
            "all" if each.sites == ["*"] else f"{len(each.sites):,}",
            f"{each.gain:.2f}x" if each.gain else MISSING,
            "approximates" if each.approximates else "",
        )
        for name, each in sorted(used.items(), key=lambda item: -(item[1].gain or 0))
    ]
    return Table(("Rewrite", "Sites", "Gain", "Note"), "innt", rows).filled()


def slowest(report: Report, most: int) -> Table:
    """A kernel goes by the model's nodes in it, where TensorRT names them."""
    layers = sorted(report.slowest_layers, key=lambda layer: -layer.ms)[:most]
    rows = [(number(layer.ms), shorten(listing(layer.nodes, 2) or layer.name, 160)) for layer in layers]
    return Table(("ms", "Nodes of the slowest kernels"), "ni", rows)
