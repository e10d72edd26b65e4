"""ONNX's own inference, checker and version converter, called without the weights so that any size works."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import onnx
import onnx.version_converter
import onnx_ir as ir

from orchestrator.graph.signature import is_plugin
from orchestrator.graph.values import name_of

_READ_BY_INFERENCE = 1024
_PLUGIN_DOMAIN = "trt-recipe.plugins"
ONNX_ERRORS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
    RuntimeError,
    ValueError,
)


def opset_of(model: ir.Model) -> int:
    return model.opset_imports[""]


def infer_types(model: ir.Model) -> None:
    """Fill in the types and shapes that are missing. The interface keeps the shapes it declares."""
    with _without_weights(model) as proto:
        inferred = ir.serde.deserialize_model(onnx.shape_inference.infer_shapes(proto, data_prop=True))
    known = {value.name: value for node in inferred.graph.all_nodes() for value in node.outputs}
    known |= {value.name: value for graph in inferred.graphs() for value in graph.inputs}
    for graph in model.graphs():
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
            if (found := known.get(value.name)) is not None:
                value.type = value.type or found.type
                value.shape = found.shape if value.shape is None else value.shape


def check(model: ir.Model) -> None:
    """Raise one of `ONNX_ERRORS` unless the model passes the full check, or would but for what TensorRT tolerates."""
    interface = (*model.graph.inputs, *model.graph.outputs)
    with _without_weights(model) as proto:
        # The checker insists on types and ranks. Inference would contradict the ones made up here.
        vague = {value.name for value in interface if value.shape is None or value.type is None}
        for value in (*proto.graph.input, *proto.graph.output):
            if value.name in vague:
                value.type.tensor_type.elem_type = value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
                value.type.tensor_type.shape.SetInParent()
        onnx.checker.check_model(proto, full_check=not vague)


def upgraded(model: ir.Model, opset: int) -> ir.Model:
    """The model at a later opset, with the same weights and node names. Raises one of `ONNX_ERRORS`."""
    with _without_weights(model) as proto:
        result = ir.serde.deserialize_model(onnx.version_converter.convert_version(proto, opset))
    for value in [value for value in result.graph.inputs if value.name in model.graph.initializers]:
        result.graph.inputs.remove(value)
        value.const_value = model.graph.initializers[name_of(value)].const_value
        result.graph.register_initializer(value)
    _move([node for node in result.graph.all_nodes() if node.domain == _PLUGIN_DOMAIN], "")
    result.opset_imports.pop(_PLUGIN_DOMAIN, None)
    for old, new in zip(model.graph.inputs, result.graph.inputs, strict=True):
        if old.shape is not None and new.shape is not None and len(old.shape) != len(new.shape):
            raise ValueError(f"ONNX's converter changes the rank of the input {old.name!r}.")  # it does for Scan-8
    for old, new in zip(model.graph.outputs, result.graph.outputs, strict=True):
        new.shape = old.shape
    names = {node.outputs[0].name: node.name for node in model.graph.all_nodes() if node.outputs}
    present = {node.name for node in result.graph.all_nodes()}
    for node in result.graph.all_nodes():
        if not node.name or node.name.startswith("node_"):  # the converter replaced it
            name = names.get(node.outputs[0].name)
            node.name = name if name is not None and name not in present else node.name
    return result


def _move(nodes: Iterable[ir.Node], domain: str) -> None:
    for node in nodes:
        node.domain = domain


@contextmanager
def _without_weights(model: ir.Model) -> Iterator[onnx.ModelProto]:
    """Serialise the model with its large initializers turned into inputs, and no plugin in the standard domain."""
    graph = model.graph
    weights = dict(graph.initializers)
    large = {
        value: value.const_value
        for value in weights.values()
        if value.const_value is not None and value.const_value.nbytes >= _READ_BY_INFERENCE
    }
    plugins = [node for node in graph.all_nodes() if not node.domain and is_plugin(node, opset_of(model))]
    _move(plugins, _PLUGIN_DOMAIN)
    for value in large:
        del graph.initializers[name_of(value)]
        value.const_value = None
        graph.inputs.append(value)
    try:
        proto = ir.serde.serialize_model(model)
        if plugins:
            proto.opset_import.add(domain=_PLUGIN_DOMAIN, version=1)
        yield proto
    finally:
        _move(plugins, "")
        for value, tensor in reversed(large.items()):
            graph.inputs.pop()
            value.const_value = tensor
        graph.initializers.clear()
        for value in weights.values():
            graph.register_initializer(value)
