"""Small questions about, and edits of, the values of a graph."""

from collections.abc import Iterator, Set
from typing import Any, BinaryIO

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.core.tensors import Precision

DTYPES: dict[Precision, ir.DataType] = {
    "fp32": ir.DataType.FLOAT,
    "fp16": ir.DataType.FLOAT16,
    "bf16": ir.DataType.BFLOAT16,
}
PRECISIONS = {dtype: precision for precision, dtype in DTYPES.items()}
PIECE = 1 << 22
ORIGIN = "trt-recipe.rewrite.origin"
"""In the metadata of a node that a rewrite added: the node whose place it takes."""
_FEW = 8  # unbounded walks from every node would take quadratic time


def name_of(item: ir.Node | ir.Value) -> str:
    """Every node and value of a prepared model has a name of its own."""
    return item.name or ""


def op_of(node: ir.Node | None) -> str:
    """The operator type, qualified if it is not a standard one, so that a plugin is never taken for its namesake."""
    if node is None:
        return ""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def precision_of(value: ir.Value | None) -> Precision | None:
    """None for all but FP32, FP16 and BF16 tensors."""
    return PRECISIONS.get(value.type.dtype) if value is not None and isinstance(value.type, ir.TensorType) else None


def has_subgraphs(node: ir.Node) -> bool:
    return next(subgraphs(node), None) is not None


def inputs_of(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def read_tensor(tensor: ir.TensorProtocol) -> NDArray[Any]:
    """Copy external data and unmap it, so that walking over all weights holds only one at a time."""
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor.numpy()
    array = np.array(tensor.numpy())
    tensor.release()
    return array


def constant(value: ir.Value | None, most: int = 16) -> NDArray[Any] | None:
    """The contents of a constant of at most `most` elements."""
    if value is None or value.const_value is None or value.const_value.size > most:
        return None
    return read_tensor(value.const_value)


def scalar(value: ir.Value | None) -> float | None:
    array = constant(value, 1)
    return float(array.item()) if array is not None and array.size else None


def shape_of(tensor: ir.TensorProtocol) -> ir.Shape:
    return ir.Shape(tensor.shape.numpy())


def pieces(tensor: ir.TensorProtocol) -> Iterator[NDArray[Any]]:
    """The elements of a float tensor, a run at a time, since one weight can be most of a model."""
    if isinstance(tensor, _Converted):
        yield from map(tensor.convert, pieces(tensor.source))
    elif isinstance(tensor, ir.ExternalTensor):
        for start in range(0, tensor.size, PIECE):
            whole = tensor.numpy()
            piece = np.array(whole.reshape(-1)[start : start + PIECE])
            del whole
            tensor.release()  # mapped pages count as the process's memory
            yield piece
    else:
        flat = tensor.numpy().reshape(-1)
        yield from (flat[start : start + PIECE] for start in range(0, flat.size, PIECE))


class _Converted(ir.LazyTensor):
    def __init__(self, source: ir.TensorProtocol, dtype: ir.DataType, clamp: float | None) -> None:
        self.source, self.clamp = source, clamp
        super().__init__(self._whole, dtype, shape_of(source), name=source.name)

    def convert(self, array: NDArray[Any]) -> NDArray[Any]:
        if self.clamp is not None:
            array = np.where(np.isinf(array), array, np.clip(array, -self.clamp, self.clamp))
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(array.astype(self.dtype.numpy()))

    def tofile(self, file: BinaryIO) -> None:
        for piece in pieces(self):
            file.write(piece.tobytes())

    def _whole(self) -> ir.TensorProtocol:
        return ir.Tensor(self.convert(read_tensor(self.source)), self.dtype)


def converted(tensor: ir.TensorProtocol, dtype: ir.DataType, clamp: float | None = None) -> ir.TensorProtocol:
    """The tensor in another type, computed when it is saved. Infinities stay; `clamp` bounds the rest."""
    if dtype == ir.DataType.BFLOAT16:  # masks hold FP32's lowest number, which would round to infinity
        clamp = clamp or float(dtype.max)
    return _Converted(tensor, dtype, clamp)


def behind(value: ir.Value, ops: Set[str], path: list[ir.Node] | None = None) -> ir.Value:
    """Step back along first inputs over a few nodes of these types, noting them in `path`."""
    for _ in range(_FEW):
        if (node := value.producer()) is None or op_of(node) not in ops:
            break
        if path is not None:
            path.append(node)
        value = inputs_of(node)[0]
    return value


def rewire(old: ir.Value, new: ir.Value) -> None:
    """Make the readers of `old` read `new`, except the node that computes `new` from it."""
    for node, index in list(old.uses()):
        if node is not new.producer():
            node.replace_input_with(index, new)


class Editor:
    """Adds nodes and constants to a model, under names that nothing else in it has."""

    def __init__(self, model: ir.Model) -> None:
        self.graph = model.graph
        self._taken: set[str | None] = set()
        self._counts: dict[str, int] = {}
        for graph in model.graphs():
            self._taken.update(graph.initializers, (value.name for value in graph.inputs))
            for node in graph:
                self._taken.update([node.name], (value.name for value in node.outputs))

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._counts[wish] = self._counts.get(wish, 1) + 1
            name = f"{wish}_{self._counts[wish]}"
        self._taken.add(name)
        return name

    def constant(self, wish: str, data: ir.TensorProtocol | NDArray[Any]) -> ir.Value:
        tensor = ir.Tensor(data) if isinstance(data, np.ndarray) else data
        value = ir.Value(name=self.fresh(wish), type=ir.TensorType(tensor.dtype), shape=shape_of(tensor))
        value.const_value = tensor
        self.graph.register_initializer(value)
        return value

    def node(self, op: str, inputs: list[ir.Value], wish: str, dtype: ir.DataType | None, **attributes: Any) -> ir.Node:
        """A node with one output, in no graph yet."""
        output = ir.Value(name=self.fresh(wish), type=None if dtype is None else ir.TensorType(dtype))
        return ir.node(op, inputs, attributes, outputs=[output], name=self.fresh(f"{wish}/{op}"))

    def after(self, value: ir.Value, *nodes: ir.Node) -> ir.Value:
        """Put nodes right behind the place where `value` appears, and return the last one's result."""
        producer = value.producer()
        graph = value.graph
        assert graph is not None
        if producer is not None:
            graph.insert_after(producer, nodes)
        elif len(graph):
            graph.insert_before(graph[0], nodes)
        else:
            graph.extend(nodes)
        return nodes[-1].outputs[0]

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        node = self.node("Cast", [value], f"{value.name}_{PRECISIONS[dtype]}", dtype, to=int(dtype))
        node.outputs[0].shape = value.shape
        return self.after(value, node)


def swap_names(first: ir.Value, second: ir.Value) -> None:
    ir.convenience.rename_values([first, second], [name_of(second), name_of(first)])
