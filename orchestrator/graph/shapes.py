"""Finds the shapes and constants that ONNX's inference loses in an exporter's arithmetic on sizes.

One pass infers each node's result and, where its inputs are known, computes it. The graph is left as it is, so that
every tensor keeps its name.
"""

import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from orchestrator.graph.files import load_model
from orchestrator.graph.onnx_api import ONNX_ERRORS, opset_of
from orchestrator.graph.ops import QUANTISERS, RANDOM
from orchestrator.graph.values import constant, has_subgraphs, inputs_of, name_of, op_of

Shapes = Mapping[str, Sequence[int]]
"""By tensor name."""
_Findings = tuple[list[list[int | str] | None], list[NDArray[Any] | None]]

_MOST_COMPUTED = 1 << 21
_READ_BY_INFERENCE = 64
_UNKNOWN = -(1 << 40)
"""A size that is not known travels as a number just below this one, so that ordinary operators can move it."""
_SYMBOL = "trt-recipe.size."
_MOVE_FIRST = {"Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Identity"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"}
_BROADCAST = _ARITHMETIC | {"Pow", "Sum", "Where", "And", "Or", "Equal", "Less", "Greater"}
_BROADCAST |= {"LessOrEqual", "GreaterOrEqual"}
_SLOW = {"Resize", "Upsample", "GridSample", "RoiAlign", "Col2Im", "LRN", "DFT", "STFT"}
_SLOW |= {"DeformConv", "MaxPool", "AveragePool", "LpPool", "MaxUnpool"}
"""ONNX's reference operators take these, at least in some releases, element by element: minutes for one tensor."""
_NOT_COMPUTED = RANDOM | QUANTISERS | _SLOW | {"Dropout"}
_FLATTENED_BEFORE_13 = {"Softmax", "LogSoftmax", "Hardmax"}
"""The reference operators know only the later meaning."""
_DECLARED = "trt-recipe.declared-shapes"
_WORTH_REMEMBERING = 500  # nodes
_ONE_ANALYSIS = threading.Lock()


class Analysis:
    """`inputs` fixes the shapes of dynamic inputs. Without it, what is found holds for every shape."""

    def __init__(self, model: ir.Model, inputs: Shapes | None = None) -> None:
        self._opset = opset_of(model)
        self._symbols: dict[object, int] = {}
        self._signed: set[int] = set()
        """The symbols that may stand for a negative number."""
        self._parts: dict[int, frozenset[int]] = {}
        """For a symbol that results from broadcasting, the symbols that went into it."""
        self._sizes: dict[ir.Value, list[int] | None] = {}
        self._values: dict[ir.Value, NDArray[Any]] = {}
        self._input_names: dict[int, str] = {}
        declared = model.graph.meta.get(_DECLARED) or [value.shape for value in model.graph.inputs]
        for value, shape in zip(model.graph.inputs, declared, strict=False):
            given = (inputs or {}).get(name_of(value))
            self._sizes[value] = self._declared(value) if given is None else list(given)
            for size, dimension in zip(self._sizes[value] or (), shape or (), strict=False):
                if size < 0 and not isinstance(dimension, int) and dimension.value not in (None, "", "?"):
                    self._input_names[size] = str(dimension.value)
        for node in model.graph:
            self._infer(node)
            with np.errstate(all="ignore"):
                self._compute(node)

    def shape(self, value: ir.Value) -> list[int | None] | None:
        sizes = self._shape(value)
        return None if sizes is None else [size if size >= 0 else None for size in sizes]

    def symbolic(self, value: ir.Value) -> list[int | str] | None:
        """Equal names stand for equal sizes."""
        sizes = self._shape(value)
        return None if sizes is None else [size if size >= 0 else f"{_SYMBOL}{_UNKNOWN - size}" for size in sizes]

    def constant(self, value: ir.Value) -> NDArray[Any] | None:
        """The contents of a tensor that no input changes, unless it is very large."""
        array = self._value(value)
        return None if array is None or _unknowns(array).any() else array

    def spans(self, value: ir.Value, other: ir.Value) -> list[bool]:
        """For each axis of `value`, whether broadcasting `other` against it leaves its size as it is, for every input.

        Axes of the model's inputs that share a name count as equal here, since TensorRT refuses inputs where they
        differ. The list is empty where a rank is not known, or `other` has more axes.
        """
        own, theirs = self._shape(value), self._shape(other)
        if own is None or theirs is None or len(theirs) > len(own):
            return []
        theirs = [1] * (len(own) - len(theirs)) + theirs
        return [a > 1 or b == 1 or self._origins(b) <= self._origins(a) for a, b in zip(own, theirs, strict=True)]

    def _origins(self, size: int) -> set[int | str]:
        return {self._input_names.get(part, part) for part in self._parts.get(size, {size})}

    def static_shapes(self) -> dict[str, list[int]]:
        return {name_of(v): sizes for v, sizes in self._sizes.items() if sizes is not None and _is_static(sizes)}

    def _symbol(self, key: object = None) -> int:
        return self._symbols.setdefault(key or object(), _UNKNOWN - len(self._symbols))

    def _declared(self, value: ir.Value) -> list[int] | None:
        """Equal names do not prove equal sizes, since exporters reuse them."""
        return None if value.shape is None else [n if isinstance(n, int) else self._symbol() for n in value.shape]

    def _shape(self, value: ir.Value) -> list[int] | None:
        if value not in self._sizes:
            self._sizes[value] = self._declared(value)
        return self._sizes[value]

    def _value(self, value: ir.Value) -> NDArray[Any] | None:
        if value.dtype == ir.DataType.STRING:
            return None
        return self._values[value] if value in self._values else constant(value, _MOST_COMPUTED)

    def _small(self, value: ir.Value) -> NDArray[Any] | None:
        sizes = self._shape(value)
        return self._value(value) if sizes is not None and 0 <= math.prod(sizes) <= _READ_BY_INFERENCE else None

    def _infer(self, node: ir.Node) -> None:
        inferred = {} if node.domain or has_subgraphs(node) else self._by_schema(node)
        for value in node.outputs:
            declared, sizes = self._declared(value), inferred.get(name_of(value))
            if value.is_graph_output() and declared is not None:  # Making an input dynamic leaves these behind.
                declared = [self._symbol() for _ in declared]
            if value.index() == 0 and not node.domain:
                sizes = self._by_partial_target(node) or self._by_broadcasting(node, self._by_scales(node, sizes))
            if sizes is not None and declared is not None and len(sizes) == len(declared):
                sizes = [old if new < 0 <= old else new for old, new in zip(declared, sizes, strict=True)]
            self._sizes[value] = declared if sizes is None else sizes

    def _by_schema(self, node: ir.Node) -> dict[str, list[int]]:
        types, data = {}, {}
        for value in inputs_of(node):
            if not isinstance(value.type, ir.TensorType):
                return {}
            sizes = self._shape(value)
            shape = None if sizes is None else [size if size >= 0 else str(size) for size in sizes]
            types[name_of(value)] = onnx.helper.make_tensor_type_proto(int(value.type.dtype), shape)
            if (array := self._small(value)) is not None and not _unknowns(array).any():
                data[name_of(value)] = ir.serde.serialize_tensor(ir.Tensor(np.asarray(array), value.type.dtype))
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opset)
            found = onnx.shape_inference.infer_node_outputs(schema, ir.serde.serialize_node(node), types, data)
        except (onnx.defs.SchemaError, *ONNX_ERRORS):
            return {}
        shapes = {name: kind.tensor_type.shape for name, kind in found.items() if kind.tensor_type.HasField("shape")}
        return {name: [self._size(dim) for dim in shape.dim] for name, shape in shapes.items()}

    def _size(self, dim: Any) -> int:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        return int(dim.dim_param) if dim.dim_param.startswith("-") else self._symbol()

    def _by_partial_target(self, node: ir.Node) -> list[int] | None:
        """ONNX takes a target shape only if it knows all of it."""
        stretches = node.attributes.get_string("keep_aspect_ratio_policy", "stretch") == "stretch"
        resizes = node.op_type == "Resize" and stretches and "axes" not in node.attributes
        if not resizes and node.op_type not in ("Reshape", "Expand", "ConstantOfShape"):
            return None
        target, source = self._small(inputs_of(node)[-1]), self._shape(inputs_of(node)[0])
        if target is None or target.ndim != 1 or target.dtype != np.int64 or source is None:
            return None
        sizes: list[int] = target.tolist()
        if node.op_type == "Expand":
            source, sizes = ([1] * (max(len(source), len(sizes)) - len(each)) + each for each in (source, sizes))
            return [self._broadcast(list(pair)) for pair in zip(source, sizes, strict=True)]
        if node.op_type == "Reshape" and not node.attributes.get_int("allowzero", 0):
            sizes = [source[axis] if size == 0 and axis < len(source) else size for axis, size in enumerate(sizes)]
        return [self._rest(source, sizes) if size == -1 else size for size in sizes]

    def _by_scales(self, node: ir.Node, inferred: list[int] | None) -> list[int] | None:
        """ONNX forgets a dynamic size that a Resize scales by 1, such as the batch's."""
        if inferred is None or node.op_type != "Resize" or "axes" in node.attributes:
            return inferred
        if node.attributes.get_string("coordinate_transformation_mode", "") == "tf_crop_and_resize":
            return inferred
        scales, source = self._small(inputs_of(node)[-1]), self._shape(inputs_of(node)[0])
        if scales is None or source is None or scales.dtype != np.float32 or scales.shape != (len(source),):
            return inferred
        return [old if scale == 1 else new for old, new, scale in zip(source, inferred, scales, strict=True)]

    def _by_broadcasting(self, node: ir.Node, inferred: list[int] | None) -> list[int] | None:
        """Where two dynamic sizes meet, ONNX forgets both."""
        if inferred is None or (node.op_type not in _BROADCAST and node.op_type != "MatMul"):
            return inferred
        shapes = [shape for value in inputs_of(node) if (shape := self._shape(value)) is not None]
        matrix_axes = 2 if node.op_type == "MatMul" else 0
        if len(shapes) < len(inputs_of(node)) or min(map(len, shapes)) < matrix_axes:
            return inferred
        sizes = list(inferred)
        for axis in range(-len(sizes), -matrix_axes):
            sizes[axis] = self._broadcast([shape[axis] for shape in shapes if len(shape) >= -axis])
        return sizes

    def _broadcast(self, sizes: list[int]) -> int:
        """The size that results where these meet. The same symbols always give the same one."""
        if fixed := [size for size in sizes if size > 1 or size == 0]:
            return fixed[0]
        parts = frozenset(part for size in sizes if size != 1 for part in self._parts.get(size, {size}))
        if len(parts) < 2:
            return next(iter(parts), 1)
        symbol = self._symbol(parts)
        self._parts[symbol] = parts
        if parts & self._signed:
            self._signed.add(symbol)
        return symbol

    def _rest(self, source: list[int], target: list[int]) -> int:
        """The size that -1 stands for."""
        left = [size for size in source if size < 0]
        for size in (size for size in target if size < -1):
            if size not in left:
                return self._symbol()
            left.remove(size)
        have, used = (math.prod(size for size in sizes if size >= 0) for sizes in (source, target))
        if len(left) == 1 and have == used:
            return left[0]
        return self._symbol() if left or not used else have // used

    def _compute(self, node: ir.Node) -> None:
        op = op_of(node)
        if op == "Shape" and (sizes := self._shape(inputs_of(node)[0])) is not None:
            part = slice(node.attributes.get_int("start", 0), node.attributes.get_int("end"))
            self._values[node.outputs[0]] = np.array(sizes[part], np.int64)
            return
        if op == "Resize" and (same := self._resized_to_own_size(node)) is not None:
            self._values[node.outputs[0]] = same
        shapes = [self._shape(value) for value in node.outputs]
        small = all(sizes is not None and _is_static(sizes) and math.prod(sizes) <= _MOST_COMPUTED for sizes in shapes)
        known = all(value in self._values or value.is_initializer() for value in inputs_of(node))
        if not small or not known or node.domain or op in _NOT_COMPUTED or has_subgraphs(node):
            return
        arrays = [array for value in inputs_of(node) if (array := self._value(value)) is not None]
        if len(arrays) == len(inputs_of(node)):
            with suppress(Exception):  # ONNX's reference operators raise anything at a form that they lack.
                for value, array in zip(node.outputs, self._results(node, arrays), strict=False):
                    if list(array.shape) == self._shape(value) and value.dtype is not None:
                        self._values[value] = array.astype(value.dtype.numpy(), copy=False)

    def _resized_to_own_size(self, node: ir.Node) -> NDArray[Any] | None:
        """A position embedding, at the size that it was trained for."""
        source, target = inputs_of(node)[0], self._small(inputs_of(node)[-1])
        plain = not node.attributes.get_string("coordinate_transformation_mode", "").startswith("tf_")
        same = target is not None and target.dtype == np.int64 and target.tolist() == self._shape(source)
        return self._value(source) if plain and same and "axes" not in node.attributes else None

    def _results(self, node: ir.Node, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        op, unknown = node.op_type, [_unknowns(array) for array in arrays]
        vague = [bool(mask.any()) for mask in unknown]
        if op in _FLATTENED_BEFORE_13 and self._opset < 13:
            return []
        moves = op == "Concat" or (op in _MOVE_FIRST and not any(vague[1:])) or (op == "Where" and not vague[0])
        if not any(vague) or moves or (op == "Cast" and node.outputs[0].dtype == ir.DataType.INT64):
            return self._evaluate(node, arrays)
        if op == "Equal" and not vague[1] and (arrays[1] < 0).all():  # PyTorch's test for -1 in `expand`
            return self._evaluate(node, arrays) if self._signed.isdisjoint(arrays[0].ravel().tolist()) else []
        if op in _ARITHMETIC and len(arrays) == 2 and (operands := np.broadcast(*arrays)).size <= _READ_BY_INFERENCE:
            pairs = zip(*(np.broadcast_to(array, operands.shape).ravel().tolist() for array in arrays), strict=True)
            symbols = np.array([self._derived(op, pair) for pair in pairs]).reshape(operands.shape)
            return [np.where(unknown[0] | unknown[1], symbols, self._evaluate(node, arrays)[0])]
        return []

    def _derived(self, op: str, operands: tuple[int, ...]) -> int:
        symbol = self._symbol((op, *operands))
        if op == "Sub" or any(_UNKNOWN < each < 0 or each in self._signed for each in operands):
            self._signed.add(symbol)
        return symbol

    def _evaluate(self, node: ir.Node, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        if node.op_type == "Div" and arrays[0].dtype.kind == "i":  # Exact, so that no release of ONNX rounds it down.
            arrays = [np.asarray(arrays[0] - np.fmod(*arrays)), arrays[1]]
        feed = dict(zip(map(name_of, inputs_of(node)), arrays, strict=True))
        outputs = [onnx.ValueInfoProto(name=name_of(value)) for value in node.outputs]
        # In a graph, since a bare node is read by the newest opset's rules whatever `opsets` says.
        graph = onnx.GraphProto(node=[ir.serde.serialize_node(node)], output=outputs)
        results = ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feed)
        return [np.asarray(result) for result in results]


def sharpen_shapes(model: ir.Model, file: Path | None = None) -> None:
    """Write into the model the sizes and contents that hold for every input. `file` holds it as it is now."""
    if file and len(model.graph) >= _WORTH_REMEMBERING:
        with _ONE_ANALYSIS:
            shapes, contents = _findings_in(file, (stat := file.stat()).st_size, stat.st_mtime_ns)
    else:
        shapes, contents = _findings(model)
    model.graph.meta[_DECLARED] = [value.shape for value in _interface(model)]
    for value, sizes in zip((*_interface(model), *_inner(model)), shapes, strict=True):
        if sizes is not None:
            value.shape = ir.Shape(sizes)
    for value, array in zip(_inner(model), contents, strict=True):
        if array is not None:
            value.const_value = ir.Tensor(array, value.dtype)


def _findings(model: ir.Model) -> _Findings:
    analysis, inner = Analysis(model), _inner(model)
    return list(map(analysis.symbolic, (*_interface(model), *inner))), list(map(analysis.constant, inner))


@lru_cache(maxsize=1)
def _findings_in(file: Path, *_stamp: int) -> _Findings:
    """Every plan with a rewrite starts from the same file, and these take longer than all the rest of it."""
    shapes, contents = _findings(load_model(file))
    for array in contents:
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return shapes, contents


def forget_findings(model: ir.Model) -> None:
    """Undo `sharpen_shapes`, but for fixed sizes. Everything else takes a tensor with contents for a weight."""
    for value, shape in zip(_interface(model), model.graph.meta.pop(_DECLARED), strict=True):
        value.shape = shape
    for value in _inner(model):
        value.const_value = None
        if value.shape is not None:
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])


def _interface(model: ir.Model) -> list[ir.Value]:
    return [*model.graph.inputs, *model.graph.outputs]


def _inner(model: ir.Model) -> list[ir.Value]:
    return [value for node in model.graph for value in node.outputs if not value.is_graph_output()]


def _is_static(sizes: list[int]) -> bool:
    return min(sizes, default=0) >= 0


def _unknowns(array: NDArray[Any]) -> NDArray[np.bool_]:
    if array.dtype != np.int64:
        return np.zeros((), bool)
    return np.asarray((array <= _UNKNOWN) & (array > 2 * _UNKNOWN))
