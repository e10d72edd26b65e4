"""The analysis of sizes, with the further questions that repairs and the check of profiles have."""

import math
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from orchestrator.graph.shapes import Analysis, Shapes
from orchestrator.graph.values import has_subgraphs, inputs_of, name_of, op_of


class Sizes(Analysis):
    """It also looks into branches and loops."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        for node in (node for node in model.graph.all_nodes() if node.graph is not model.graph):
            self._infer(node)
            with np.errstate(all="ignore"):
                self._compute(node)

    def entry(self, vector: ir.Value, index: int) -> int | None:
        """Of a vector of sizes, some of which may be unknown."""
        known = self._value(vector)
        return int(known[index]) if known is not None and known[index] >= 0 else None

    def holds_size(self, vector: ir.Value, axis: int, tensor: ir.Value) -> bool:
        """Whether a vector of sizes has the tensor's own for that axis."""
        known, shape = self._value(vector), self._shape(tensor)
        return known is not None and shape is not None and bool(known[axis] == shape[axis])


class Misfit(NamedTuple):
    node: str
    problem: str
    """Follows the node's name in a sentence."""


def first_misfit(model: ir.Model, inputs: Shapes) -> Misfit | None:
    """The first node that inputs of these shapes cannot pass, whatever they hold."""
    sizes = Analysis(model, inputs)
    for node in model.graph:
        shapes = [sizes.shape(value) for value in inputs_of(node)]
        if node.domain or has_subgraphs(node) or any(shape is None or None in shape for shape in shapes):
            continue
        if problem := _problem(model, node, sizes):
            return Misfit(name_of(node), f"({node.op_type}) {problem}")
    return None


def _problem(model: ir.Model, node: ir.Node, sizes: Analysis) -> str | None:
    shapes = [[size or 0 for size in sizes.shape(value) or ()] for value in inputs_of(node)]
    if op_of(node) == "Reshape" and (target := sizes.constant(inputs_of(node)[1])) is not None:
        copies = not node.attributes.get_int("allowzero", 0)
        wanted = [shapes[0][i] if not n and copies and i < len(shapes[0]) else n for i, n in enumerate(target.tolist())]
        have, need = math.prod(shapes[0]), abs(math.prod(wanted))
        fits = (not need or have % need == 0) if -1 in wanted else have == need
        return None if fits else f"cannot reshape {shapes[0]} to {target.tolist()}"
    if op_of(node) == "Gather" and (indices := sizes.constant(inputs_of(node)[1])) is not None and indices.size:
        room = shapes[0][node.attributes.get_int("axis", 0)]
        return None if -room <= indices.min() <= indices.max() < room else f"reads place {indices.max()} of {shapes[0]}"
    data = [
        str(shape)
        for value, shape in zip(inputs_of(node), shapes, strict=True)
        if len(shape) or not value.is_initializer()
    ]
    return None if _inferable(model, node, sizes) else f"cannot take inputs of the shapes {', '.join(data[:4])}"


def _inferable(model: ir.Model, node: ir.Node, sizes: Analysis) -> bool:
    types, data = {}, {}
    for value in inputs_of(node):
        if not isinstance(value.type, ir.TensorType):
            return True
        types[name_of(value)] = onnx.helper.make_tensor_type_proto(int(value.type.dtype), shape := sizes.shape(value))
        if (
            len(shape or ()) < 2
            and sum(filter(None, shape or ())) <= 64
            and (known := sizes.constant(value)) is not None
        ):
            data[name_of(value)] = onnx.numpy_helper.from_array(known[...])
    try:
        schema = onnx.defs.get_schema(node.op_type, model.opset_imports[""])
        found = onnx.shape_inference.infer_node_outputs(schema, ir.serde.serialize_node(node), types, data)
    except onnx.shape_inference.InferenceError:
        return False
    except (onnx.defs.SchemaError, onnx.checker.ValidationError):
        return True
    least = 1 if op_of(node) in ("Conv", "MaxPool", "AveragePool") else 0
    results = [dim for kind in found.values() for dim in kind.tensor_type.shape.dim[2 * least :]]
    return all(dim.dim_value >= least for dim in results if dim.HasField("dim_value"))
