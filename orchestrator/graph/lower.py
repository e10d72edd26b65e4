"""Lowers a plan to the graphs that are built. Each function consumes the prepared model that it is given."""

import onnx_ir as ir

from orchestrator.graph.casts import apply_types
from orchestrator.graph.fuse import fuse_layernorms
from orchestrator.graph.plan import Choice, Plan


def typed_graph(model: ir.Model, plan: Plan) -> ir.Model:
    """The plan as types and Casts: what strong typing builds, and what emulation follows."""
    if plan.fused:
        fuse_layernorms(model, set(plan.fused.values()))
    apply_types(model, plan)
    _drop_notes(model)
    return model


def weak_network(model: ir.Model, plan: Plan) -> ir.Model:
    """The graph for weak typing, where the plan travels beside it as layer constraints."""
    if plan.policy.default == "as-is":
        return typed_graph(model, plan)
    # Nodes that cannot be FP32 are the author's own Casts, which the rewrite leaves as they are.
    nodes = {name: Choice(precision="fp32") for name in plan.nodes}
    return typed_graph(model, plan.model_copy(update={"nodes": nodes, "clamps": {}}))


def _drop_notes(model: ir.Model) -> None:
    """Inferred shapes name unknown sizes, and TensorRT would take equal names for equal sizes."""
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if value.shape is not None and not (value.is_graph_output() and value.graph is model.graph):
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
