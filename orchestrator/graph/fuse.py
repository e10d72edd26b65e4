"""Replaces a spelled-out LayerNorm with the single operator, whose statistics TensorRT keeps in FP32."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from orchestrator.graph.norms import Norm, match_norm, reduced_axes
from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.prepare import LAYERNORM_OPSET
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, inputs_of, name_of, op_of, precision_of, read_tensor, scalar


@dataclass(frozen=True)
class Fusion:
    nodes: list[ir.Node]
    """The last one gives the fused node its name and its result."""
    source: ir.Value
    shape: list[int]
    epsilon: float
    scale: ir.Value | None
    shift: ir.Value | None

    @property
    def name(self) -> str:
        return name_of(self.nodes[-1])


def find_fusions(model: ir.Model) -> list[Fusion]:
    """Only what computes exactly what the operator does, and shows nothing of its inside to other nodes."""
    if opset_of(model) < LAYERNORM_OPSET:
        return []
    norms = [norm for node in model.graph.all_nodes() if (norm := match_norm(node)) and norm.kind == "layernorm"]
    return [fusion for norm in norms if (fusion := _fusion(norm))]


def fuse_layernorms(model: ir.Model, names: set[str]) -> None:
    """Carry out the fusions with these names."""
    editor = Editor(model)
    for fusion in find_fusions(model):
        if fusion.name not in names:
            continue
        assert fusion.source.dtype is not None
        dtype = fusion.source.dtype.numpy()
        scale = _weight(editor, fusion, fusion.scale) or editor.constant("ones", np.ones(fusion.shape, dtype))
        shift = _weight(editor, fusion, fusion.shift) or editor.constant("zeros", np.zeros(fusion.shape, dtype))
        node = fusion.nodes[-1]
        node.op_type = "LayerNormalization"
        node.resize_inputs(3)
        for index, value in enumerate((fusion.source, scale, shift)):
            node.replace_input_with(index, value)
        node.attributes["axis"] = ir.AttrInt64("axis", -len(fusion.shape))
        node.attributes["epsilon"] = ir.AttrFloat32("epsilon", fusion.epsilon)
    remove_unused(model)


def _weight(editor: Editor, fusion: Fusion, value: ir.Value | None) -> ir.Value | None:
    if value is None or value.const_value is None or list(value.const_value.shape) == fusion.shape:
        return value
    return editor.constant(name_of(value), read_tensor(value.const_value).reshape(fusion.shape))


def _fusion(norm: Norm) -> Fusion | None:
    epsilon, rank = _epsilon(norm), _normalised_rank(norm)
    if epsilon is None or rank is None or precision_of(norm.source) is None:
        return None
    if any(value.dtype != norm.source.dtype for node in norm.core + norm.affine for value in node.outputs):
        return None
    known = list(norm.source.shape)[-rank:] if norm.source.shape is not None else []
    shape = [size for size in known if isinstance(size, int)]
    nodes, weights = list(norm.core), []
    for node in (node for node in norm.affine if op_of(node) != "Cast"):
        weight = next((value for value in inputs_of(node) if value.const_value is not None), None)
        sizes = list(weight.const_value.shape.numpy()) if weight is not None and weight.const_value is not None else []
        if len(shape) < rank and len(sizes) == rank and 1 not in sizes:
            shape = sizes
        widens = len(sizes) > (len(norm.source.shape) if norm.source.shape is not None else rank)
        if len(shape) < rank or sizes[-rank:] != shape or np.prod(sizes) != np.prod(shape) or widens:
            break
        weights.append(weight)
        nodes = norm.core + norm.affine[: norm.affine.index(node) + 1]
    leaks = any(node.outputs[0].is_graph_output() or not set(node.successors()) <= set(nodes) for node in nodes[:-1])
    if leaks or len(shape) < rank:
        return None
    scale, shift = [*weights, None, None][:2]
    return Fusion(nodes, norm.source, shape, epsilon, scale, shift)


def _epsilon(norm: Norm) -> float | None:
    """Of `centred / sqrt(mean(centred²) + epsilon)`; None for any other formula."""
    ops = Counter(op_of(node) for node in norm.core if op_of(node) != "Cast")
    inverted = op_of(norm.core[-1]) == "Mul"
    ops -= Counter(["Mul", "Reciprocal"] if inverted else ["Div"])
    shared = Counter(ReduceMean=2, Sub=ops["Sub"], Add=1, Sqrt=1)
    if ops not in (shared + Counter(Pow=1), shared + Counter(Mul=1)):
        return None
    if inverted and not any(op_of(node) == "Reciprocal" for node in norm.core[-1].predecessors()):
        return None
    add, square = (next(n for n in norm.core if op_of(n) in kinds) for kinds in (("Add",), ("Pow", "Mul")))
    centred = all("Sub" in _producers(node) for node in (square, norm.core[-1]))
    if not centred or _producers(add) != {"ReduceMean"}:
        return None
    epsilon = next((value for value in inputs_of(add) if value.const_value is not None), None)
    return scalar(epsilon) if epsilon is not None and epsilon.shape is not None and len(epsilon.shape) < 2 else None


def _producers(node: ir.Node) -> set[str]:
    """The operators that feed a node, looking through Casts."""
    return {
        op for other in node.predecessors() for op in (_producers(other) if op_of(other) == "Cast" else {op_of(other)})
    }


def _means(norm: Norm) -> list[ir.Node]:
    return [node for node in norm.core if op_of(node) == "ReduceMean"]


def _normalised_rank(norm: Norm) -> int | None:
    """How many trailing axes both means reduce."""
    axes = reduced_axes(_means(norm)[0]) or []
    alike = all(reduced_axes(mean) == axes and mean.attributes.get_int("keepdims", 1) for mean in _means(norm))
    return len(axes) if axes and alike and axes == list(range(-len(axes), 0)) else None
