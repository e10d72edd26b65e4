"""Weak typing: holds every layer that a node became to the node's precision."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from orchestrator.engine.child.adapter import Adapter
from orchestrator.engine.child.network import inputs_of, layers, node_of, outputs_of

_FLOAT_TYPES = {"fp32": "FLOAT", "fp16": "HALF", "bf16": "BF16"}
# These set types themselves, and TensorRT rejects a constraint that disagrees with them.
_QUANTISERS = {"QUANTIZE", "DEQUANTIZE"}
_CONVERTERS = {"CAST", *_QUANTISERS}


def pin_layers(
    adapter: Adapter,
    network: Any,
    nodes: Mapping[str, Sequence[str]],
    pins: Mapping[str, str],
    beyond_fp16: Collection[str],
) -> int:
    """Returns how many layers were pinned. INT8 and FP8 need no pins: the graph's Q/DQ nodes decide them.

    An FP32 node's constants are pinned too, or the builder may round them to FP16. But in TensorRT 8 one pinned
    constant keeps a whole fused region in FP32. While that would slow a product, only the nodes `beyond_fp16` have
    theirs pinned.
    """
    wanted = {node: _FLOAT_TYPES[precision] for node, precision in pins.items() if precision in _FLOAT_TYPES}
    if not wanted:
        return 0
    if "BF16" in wanted.values() and not hasattr(adapter.trt.DataType, "BF16"):
        raise adapter.lacks("BF16", "Use fp16 or fp32, or TensorRT 10 or later.")
    owned = layers_by_node(network, nodes)
    constants = {outputs_of(layer)[0].name: layer for layer in layers(network) if layer.type.name == "CONSTANT"}
    pinned, of_constants = 0, {}
    for node, type_name in wanted.items():
        chosen = owned.get(node, [])
        if any(layer.type.name in _QUANTISERS for layer in chosen):
            continue  # Its constants are folded into the INT8 kernel, so they have no type to hold.
        reshapes = [layer for layer in chosen if _reshapes_constant(layer, constants)]
        pinned += sum(
            _pin(layer, getattr(adapter.trt.DataType, type_name)) for layer in chosen if layer not in reshapes
        )
        if type_name == "FLOAT":
            read = [constants[t.name] for layer in chosen for t in inputs_of(layer) if t.name in constants]
            of_constants[node] = reshapes + read
    spares_regions = not adapter.has_strong_typing and has_free_products(network)
    for node, holders in of_constants.items():
        if node in beyond_fp16 or not spares_regions:
            pinned += sum(_pin(layer, adapter.trt.DataType.FLOAT) for layer in holders)
    return pinned


def has_free_products(network: Any) -> bool:
    """Whether any matrix product is left to run in FP16. Without one, a fused region has little to gain from it."""
    return any(layer.type.name == "MATRIX_MULTIPLY" and not layer.precision_is_set for layer in layers(network))


def _reshapes_constant(layer: Any, constants: Collection[str]) -> bool:
    """TensorRT merges such a layer into its constant, so that a pin on it is a pin on the constant."""
    return layer.type.name == "SHUFFLE" and inputs_of(layer)[0].name in constants


def layers_by_node(network: Any, nodes: Mapping[str, Sequence[str]]) -> dict[str, list[Any]]:
    """`nodes` gives each ONNX node's outputs.

    The parser tags only some of a node's layers, and 8.5 only names them. The others are found by walking back from
    the node's outputs to its inputs.
    """
    owned: dict[str, list[Any]] = {node: [] for node in nodes}
    helpers = {}
    for layer in layers(network):
        if layer.type.name == "CONSTANT" and not node_of(layer):
            continue
        if owner := node_of(layer) or (layer.name in nodes and layer.name):
            owned.setdefault(owner, []).append(layer)
        else:
            helpers.update({tensor.name: layer for tensor in outputs_of(layer)})
    in_model = {name for outputs in nodes.values() for name in outputs}
    for node, outputs in nodes.items():
        mine = owned[node]
        pending = list(outputs)
        pending += [tensor.name for layer in mine for tensor in inputs_of(layer) if tensor.name not in in_model]
        while pending:
            if (helper := helpers.pop(pending.pop(), None)) is not None:
                mine.append(helper)
                pending += [tensor.name for tensor in inputs_of(helper) if tensor.name not in in_model]
    return owned


def _pin(layer: Any, dtype: Any) -> bool:
    """`precision` governs the arithmetic and the output type the result; an overflowing chain needs both."""
    outputs = [index for index, tensor in enumerate(outputs_of(layer)) if _holds_floats(tensor)]
    reads_floats = any(map(_holds_floats, inputs_of(layer)))
    kind = layer.type.name
    compares = kind == "ELEMENTWISE" and reads_floats
    if kind in _CONVERTERS or (kind == "IDENTITY" and not reads_floats) or not (outputs or compares):
        return False
    layer.precision = dtype
    for index in outputs:
        layer.set_output_type(index, dtype)
    return True


def _holds_floats(tensor: Any) -> bool:
    return tensor.dtype.name in _FLOAT_TYPES.values() and not tensor.is_shape_tensor
