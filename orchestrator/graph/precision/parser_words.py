"""Opset 20 renamed GridSample's modes. Most of TensorRT's parsers take the new names for `nearest`, without a word."""

import onnx_ir as ir

from orchestrator.core.findings import Finding, listing
from orchestrator.graph.values import name_of, op_of


def drop_linear_modes(model: ir.Model) -> None:
    """Linear is the default under either name, so a node without the attribute is right for every reader."""
    for node in _sampling(model, "linear"):
        del node.attributes["mode"]


def rename_cubic_modes(model: ir.Model) -> list[Finding]:
    """Returns a finding if anything changed. ONNX Runtime then refuses the model: it is for TensorRT alone."""
    nodes = _sampling(model, "cubic")
    for node in nodes:
        node.attributes["mode"] = ir.AttrString("mode", "bicubic")
    names = [name_of(node) for node in nodes]
    message = (
        f"Most releases of TensorRT take GridSample's mode `cubic` for `nearest`, so they are given `bicubic` for "
        f"{listing(names)}. The published model.onnx keeps `cubic`, as its opset demands."
    )
    fix = "To build elsewhere, take the graph from `trt-recipe export bundle`."
    return [Finding(code="gridsample-mode", severity="info", message=message, nodes=names, fix=fix)] if nodes else []


def _sampling(model: ir.Model, mode: str) -> list[ir.Node]:
    nodes = (node for node in model.graph.all_nodes() if op_of(node) == "GridSample")
    return [node for node in nodes if node.attributes.get_string("mode") == mode]
