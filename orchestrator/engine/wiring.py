"""What the child needs to know of an ONNX graph. It is read here, since the child's machine has no ONNX package."""

from pathlib import Path

from orchestrator.graph.files import load_model


def node_outputs(model: Path) -> dict[str, list[str]]:
    """By node. The main graph's nodes come first and in their order, which is how TensorRT 8 numbers them."""
    graph = load_model(model).graph
    return {node.name or "": [value.name or "" for value in node.outputs] for node in (*graph, *graph.all_nodes())}
