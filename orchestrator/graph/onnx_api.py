"""ONNX's own inference, checker and version converter, called without the weights so that any size works."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import onnx.version_converter
import onnx_ir as ir

from orchestrator.graph.values import name_of

_READ_BY_INFERENCE = 1024
ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError)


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
    """Raise one of `ONNX_ERRORS` unless the model passes the full check."""
    with _without_weights(model) as proto:
        onnx.checker.check_model(proto, full_check=True)


def upgraded(model: ir.Model, opset: int) -> ir.Model:
    """The model at a later opset, with the same weights and node names. Raises one of `ONNX_ERRORS`."""
    with _without_weights(model) as proto:
        result = ir.serde.deserialize_model(onnx.version_converter.convert_version(proto, opset))
    for value in [value for value in result.graph.inputs if value.name in model.graph.initializers]:
        result.graph.inputs.remove(value)
        value.const_value = model.graph.initializers[name_of(value)].const_value
        result.graph.register_initializer(value)
    for old, new in zip(model.graph.outputs, result.graph.outputs, strict=True):
        new.shape = old.shape
    names = {node.outputs[0].name: node.name for node in model.graph.all_nodes() if node.outputs}
    present = {node.name for node in result.graph.all_nodes()}
    for node in result.graph.all_nodes():
        if not node.name or node.name.startswith("node_"):  # the converter replaced it
            name = names.get(node.outputs[0].name)
            node.name = name if name is not None and name not in present else node.name
    return result


@contextmanager
def _without_weights(model: ir.Model) -> Iterator[onnx.ModelProto]:
    """Serialise the model with its large initializers turned into inputs."""
    graph = model.graph
    weights = dict(graph.initializers)
    large = {
        value: value.const_value
        for value in weights.values()
        if value.const_value is not None and value.const_value.nbytes >= _READ_BY_INFERENCE
    }
    for value in large:
        del graph.initializers[name_of(value)]
        value.const_value = None
        graph.inputs.append(value)
    try:
        yield ir.serde.serialize_model(model)
    finally:
        for value, tensor in reversed(large.items()):
            graph.inputs.pop()
            value.const_value = tensor
        graph.initializers.clear()
        for value in weights.values():
            graph.register_initializer(value)
