"""Lowers a plan to the graphs that are built. Each function consumes the prepared model that it is given."""

import onnx_ir as ir

from orchestrator.graph.plan import Choice, Plan
from orchestrator.graph.precision.amplify import amplify_norms
from orchestrator.graph.precision.casts import apply_types
from orchestrator.graph.precision.fuse_layernorm import SPELLED_OUT, fuse_layernorms
from orchestrator.graph.precision.parser_words import use_plain_attributes
from orchestrator.graph.precision.pinned_constants import factor_constants
from orchestrator.graph.precision.sums import widen_sums
from orchestrator.graph.quantise.balance import balance_channels
from orchestrator.graph.quantise.implicit import attach_scales
from orchestrator.graph.quantise.pairs import insert_pairs
from orchestrator.graph.quantise.scales import Scales
from orchestrator.graph.quantise.sites import Sites, find_sites
from orchestrator.graph.quantise.smooth import smooth_inputs
from orchestrator.graph.values import ORIGIN, op_of


def typed_graph(model: ir.Model, plan: Plan, scales: Scales | None = None) -> ir.Model:
    """The plan as types, Casts and Q/DQ pairs: what strong typing builds, and what emulation follows."""
    return _lower(model, plan, find_sites(model, plan, scales), scales)


def weak_network(model: ir.Model, plan: Plan, scales: Scales | None = None) -> ir.Model:
    """The graph for weak typing: FP32 with the same Q/DQ pairs, or for a DLA with scales in their place.

    The plan travels beside it as layer constraints.
    """
    if plan.policy.default == "as-is":
        # The author's types stay, and quantised nodes get the FP32 scales that TensorRT 8 demands.
        nodes = {name: Choice(precision="fp32") if one.accumulate else one for name, one in plan.nodes.items()}
        policy = plan.policy.model_copy(update={"unquantised": "fp32"})
        types = plan.model_copy(update={"policy": policy, "nodes": nodes})
    else:
        # Nodes that cannot be FP32 are the author's own Casts, which the rewrite leaves as they are.
        nodes = {name: Choice(precision="fp32") for name in plan.nodes}
        types = plan.model_copy(update={"nodes": nodes})
    if plan.policy.implicit_int8:
        _lower(model, types, {}, None)
        if scales is not None and "int8" in plan.types():
            attach_scales(model, plan, scales)
        return model
    _lower(model, types, find_sites(model, plan, scales), scales)
    in_fp32 = {name for name, precision in plan.pins().items() if precision == "fp32"}
    if plan.policy.provable and "fp16" in plan.types():
        overridden = {plan.fused.get(name, name) for rule in plan.rules.values() for name in rule}
        amplify_norms(model, overridden & in_fp32)
    if any(op_of(node) in ("MatMul", "Gemm", "Einsum") and node.name not in in_fp32 for node in model.graph):
        factor_constants(model, in_fp32)
    return model


def _lower(model: ir.Model, plan: Plan, sites: Sites, scales: Scales | None) -> ir.Model:
    if scales is not None and sites:
        scales = balance_channels(model, sites, scales)
    if plan.fused:
        fuse_layernorms(model, set(plan.fused.values()))
    apply_types(model, plan)
    widen_sums(model, plan)
    if scales is not None and plan.policy.quantisation.smooth:
        sites, scales = smooth_inputs(model, sites, scales)
    insert_pairs(model, sites, scales)
    use_plain_attributes(model)
    _drop_notes(model)
    return model


def _drop_notes(model: ir.Model) -> None:
    """Inferred shapes name unknown sizes, and TensorRT would take equal names for equal sizes."""
    for node in model.graph.all_nodes():
        for mark in (ORIGIN, SPELLED_OUT):
            node.metadata_props.pop(mark, None)
        for value in node.outputs:
            if value.shape is not None and not (value.is_graph_output() and value.graph is model.graph):
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
