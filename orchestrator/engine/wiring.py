"""What the child needs to know of an ONNX graph. It is read here, since the child's machine has no ONNX package."""

from pathlib import Path
from typing import Any

from orchestrator.graph.dataflow import reads_quantised
from orchestrator.graph.files import load_model
from orchestrator.graph.quantise.implicit import attached_scales, cache_lines


def weak_typing_fields(path: Path) -> dict[str, Any]:
    """Of a `BuildJob`. The main graph's nodes come first and in their order, which is how TensorRT 8 numbers them."""
    model = load_model(path)
    nodes = [*model.graph, *model.graph.all_nodes()]
    return {
        "nodes": {node.name or "": [value.name or "" for value in node.outputs] for node in nodes},
        "quantised": [node.name for node in model.graph.all_nodes() if reads_quantised(node)],
        "scales": cache_lines(attached_scales(model)),
    }
