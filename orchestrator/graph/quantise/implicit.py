"""INT8 without Q/DQ nodes, which is all that a DLA takes before TensorRT 11: each tensor's scale travels beside it."""

import json
import re
import struct
from collections.abc import Mapping

import onnx_ir as ir

from orchestrator.graph.plan import Plan
from orchestrator.graph.quantise.scales import LIMITS, Scales
from orchestrator.graph.values import name_of, precision_of

_KEY = "trt-recipe.int8-scales"


def attach_scales(model: ir.Model, plan: Plan, scales: Scales) -> None:
    """Into the model's metadata. A tensor without a scale cannot be INT8, so those of the other types get none."""
    default, held = plan.policy.default == "int8", plan.pins()
    wanted: list[ir.Value] = []
    for node in model.graph:
        choice = plan.nodes.get(name_of(node))
        if choice and (choice.precision == "int8" or (default and name_of(node) not in held)):
            wanted += [value for value in (*node.inputs, *node.outputs) if value is not None and precision_of(value)]
    named = ((name_of(value), scales.tensors.get(name_of(value))) for value in wanted)
    model.metadata_props[_KEY] = json.dumps({name: scale.int8 / LIMITS["int8"] for name, scale in named if scale})


def attached_scales(model: ir.Model) -> dict[str, float]:
    """By tensor. Empty unless the model is for implicit INT8."""
    return dict(json.loads(model.metadata_props.get(_KEY, "{}")))


def cache_lines(scales: Mapping[str, float]) -> str:
    """A calibration cache without its first line, which names the TensorRT that reads it."""
    named = (name for name in scales if not re.search("[\r\n]", name))
    return "".join(f"{name}: {struct.pack('>f', scales[name]).hex()}\n" for name in named)
