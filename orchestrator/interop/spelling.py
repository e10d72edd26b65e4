"""Spells out pinned nodes that TensorRT's parser turns into several layers.

trtexec pins layers by name, and the parser gives a node's name to one of its layers at most. The others would be free.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from orchestrator.core.findings import Finding, listing
from orchestrator.core.tensors import Precision
from orchestrator.graph.dataflow import reads_quantised
from orchestrator.graph.values import Editor, constant, inputs_of, name_of, op_of, precision_of, rewire, scalar
from orchestrator.interop.releases import Release

_SEVERAL_LAYERS = frozenset(
    "Attention Celu GlobalLpPool GroupNormalization GRU LpNormalization LpPool LSTM MeanVarianceNormalization "  # noqa: SIM905
    "Mod RMSNormalization RNN Shrink".split()
)
"""Those that have no spelling here."""


class _Speller:
    """Makes the nodes that take one node's place."""

    def __init__(self, editor: Editor, node: ir.Node, opset: int) -> None:
        self.editor, self.node, self.opset = editor, node, opset
        self.x = inputs_of(node)[0]
        self.rank = None if self.x.shape is None else len(self.x.shape)
        self.made: list[ir.Node] = []

    def __call__(self, op: str, *inputs: ir.Value | float | list[int], **attributes: Any) -> ir.Value:
        values = [each if isinstance(each, ir.Value) else self._constant(each) for each in inputs]
        self.made.append(self.editor.node(op, values, f"{self.node.name}/{len(self.made)}", self.x.dtype, **attributes))
        return self.made[-1].outputs[0]

    def attribute(self, name: str, default: Any) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def reduce(self, op: str, value: ir.Value, axes: list[int], keep: int = 1) -> ir.Value:
        if axes and self.opset >= (13 if op == "ReduceSum" else 18):
            return self(op, value, axes, keepdims=keep)
        return self(op, value, keepdims=keep, **({"axes": axes} if axes else {}))

    def _constant(self, number: float | list[int]) -> ir.Value:
        assert self.x.dtype is not None
        dtype = np.int64 if isinstance(number, list) else self.x.dtype.numpy()
        return self.editor.constant(f"{self.node.name}/constant", np.array(number, dtype))


def spell_out(model: ir.Model, pins: Mapping[str, Precision], release: Release) -> tuple[dict[str, str], list[Finding]]:
    """Returns each added node with the node that it is part of. The last of them keeps that node's name."""
    editor, parts, left = Editor(model), dict[str, str](), []
    for node in [node for node in model.graph.all_nodes() if name_of(node) in pins and _escapes(node, release)]:
        speller = _Speller(editor, node, model.opset_imports.get("", 0))
        lone = not any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
        if lone and op_of(node) in _SPELLINGS and _SPELLINGS[op_of(node)](speller) is not None:
            _replace(node, speller.made)
            parts |= {name_of(part): name_of(node) for part in speller.made[:-1]}
        else:
            left.append(name_of(node))
    return parts, list(_findings(left))


def _escapes(node: ir.Node, release: Release) -> bool:
    op, inputs = op_of(node), inputs_of(node)
    if not inputs or not precision_of(inputs[0]) or reads_quantised(node):
        return False
    if op == "LayerNormalization":
        return release < (10, 0)
    if op == "Gemm":
        return len(inputs) > 2 or node.attributes.get_float("alpha", 1.0) != 1
    return len(inputs) > 2 if op in ("Sum", "Max", "Min") else op in _SPELLINGS or op in _SEVERAL_LAYERS


def _replace(node: ir.Node, parts: list[ir.Node]) -> None:
    graph, old, new = node.graph, node.outputs[0], parts[-1].outputs[0]
    assert graph is not None
    graph.insert_before(node, parts)
    rewire(old, new)
    for index in [index for index, value in enumerate(graph.outputs) if value is old]:
        graph.outputs[index] = new
    graph.remove(node, safe=True)
    parts[-1].name, new.name, new.shape = node.name, old.name, old.shape


def _findings(left: list[str]) -> Iterator[Finding]:
    if left:
        message = f"trtexec's pins miss some of the layers of {listing(left)}, which the parser leaves unnamed."
        fix = "If the outputs miss their thresholds, build through `--executor`, which pins every layer."
        yield Finding(code="pin-not-reachable", message=message, nodes=left, fix=fix)


def _layer_norm(add: _Speller) -> ir.Value | None:
    axis = add.attribute("axis", -1)
    if axis >= 0 and add.rank is None:
        return None
    axes = list(range(axis - (add.rank or 0) if axis >= 0 else axis, 0))
    centred = add("Sub", add.x, add.reduce("ReduceMean", add.x, axes))
    variance = add.reduce("ReduceMean", add("Mul", centred, centred), axes)
    _, scale, *shift = inputs_of(add.node)
    result = add("Div", centred, add("Sqrt", add("Add", variance, add.attribute("epsilon", 1e-5))))
    result = add("Mul", result, scale)
    return add("Add", result, shift[0]) if shift else result


def _log_softmax(add: _Speller) -> ir.Value | None:
    axes = [add.attribute("axis", -1 if add.opset >= 13 else 1)]
    if add.opset < 13:  # It then flattens all the dimensions from its axis on.
        if add.rank is None:
            return None
        axes = list(range(axes[0] % add.rank, add.rank))
    shifted = add("Sub", add.x, add.reduce("ReduceMax", add.x, axes))
    return add("Sub", shifted, add("Log", add.reduce("ReduceSum", add("Exp", shifted), axes)))


def _summing(before: str | None, after: str | None) -> Callable[[_Speller], ir.Value | None]:
    def spell(add: _Speller) -> ir.Value | None:
        given = inputs_of(add.node)[1:]
        axes = constant(given[0]) if given else np.array(add.attribute("axes", []))
        if axes is None or (not axes.size and add.attribute("noop_with_empty_axes", 0)):
            return None
        terms = add("Mul", add.x, add.x) if before == "Mul" else add(before, add.x) if before else add.x
        total = add.reduce("ReduceSum", terms, axes.tolist(), add.attribute("keepdims", 1))
        return add(after, total) if after else total

    return spell


def _variadic(add: _Speller) -> ir.Value:
    op, inputs = op_of(add.node), inputs_of(add.node)
    total = reduce(lambda a, b: add(op if op in ("Max", "Min") else "Add", a, b), inputs)
    return add("Div", total, len(inputs)) if op == "Mean" else total


def _gemm(add: _Speller) -> ir.Value:
    first, second, *bias = inputs_of(add.node)
    flipped = (add.attribute("transA", 0), add.attribute("transB", 0))
    if add.opset >= 11:
        result = add("Gemm", first, second, transA=flipped[0], transB=flipped[1])
    else:  # Its Gemm cannot do without a bias.
        factors = zip((first, second), flipped, strict=True)
        result = add("MatMul", *(add("Transpose", factor) if flip else factor for factor, flip in factors))
    alpha, beta = add.attribute("alpha", 1.0), add.attribute("beta", 1.0)
    result = result if alpha == 1 else add("Mul", result, alpha)
    return add("Add", result, bias[0] if beta == 1 else add("Mul", bias[0], beta)) if bias else result


def _cumulative_sum(add: _Speller) -> ir.Value | None:
    """By doubling: each step adds the sums that lie twice as far back."""
    given, shape = scalar(inputs_of(add.node)[1]), add.x.shape
    if given is None or shape is None or not isinstance(size := shape[int(given)], int) or size < 2:
        return None
    axis, backward = int(given) % len(shape), add.attribute("reverse", 0)

    def shifted(value: ir.Value, by: int) -> ir.Value:
        pads = [0] * 2 * len(shape)
        pads[axis + len(shape) * backward] = by
        start = by if backward else 0
        return add("Pad", add("Slice", value, [start], [start + size - by], [axis]), pads)

    total = shifted(add.x, 1) if add.attribute("exclusive", 0) else add.x
    for step in range((size - 1).bit_length()):
        total = add("Add", total, shifted(total, 2**step))
    return total


def _gelu(add: _Speller) -> ir.Value:
    x = add.x
    if add.attribute("approximate", "none") == "tanh":
        cubic = add("Add", x, add("Mul", add("Mul", add("Mul", x, x), x), 0.044715))
        curve = add("Tanh", add("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = add("Erf", add("Mul", x, math.sqrt(0.5)))
    return add("Mul", add("Mul", x, 0.5), add("Add", curve, 1))


_SPELLINGS: dict[str, Callable[[_Speller], ir.Value | None]] = {
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _log_softmax,
    "ReduceSumSquare": _summing("Mul", None),
    "ReduceL1": _summing("Abs", None),
    "ReduceL2": _summing("Mul", "Sqrt"),
    "ReduceLogSum": _summing(None, "Log"),
    "ReduceLogSumExp": _summing("Exp", "Log"),
    **dict.fromkeys(("Mean", "Sum", "Max", "Min"), _variadic),
    "Gemm": _gemm,
    "CumSum": _cumulative_sum,
    "Gelu": _gelu,
    "HardSwish": lambda add: add("Mul", add.x, add("HardSigmoid", add.x, alpha=1 / 6, beta=0.5)),
    "Mish": lambda add: add("Mul", add.x, add("Tanh", add("Softplus", add.x))),
}
"""Each returns None, before it adds anything, for a node that it cannot spell."""
