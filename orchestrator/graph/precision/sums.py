"""Writes FP32 sums of FP16 products into a typed graph, in the forms that TensorRT gets right.

TensorRT takes a matrix product between Casts from and to FP16 as one FP16 kernel with FP32 sums. That needs Casts which
no other node reads, and a bias that is added behind them. Any other product has to run as an FP32 node.

No FP32 kernel may end in a Cast to FP16 and one straight back: TensorRT-RTX 1.6 fuses those into it and writes garbage.
So such a node's result stays FP32 for the readers that want it so, and only its weights are stored in FP16.
"""

import onnx_ir as ir

from orchestrator.core.tensors import SUMS_MARK
from orchestrator.graph.plan import Plan
from orchestrator.graph.repairs.driver import spell_attention
from orchestrator.graph.values import ORIGIN, Editor, inputs_of, name_of, op_of, swap_names

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_OPTIONAL_BIAS_OPSET = 11


def has_narrow_kernel(node: ir.Node, opset: int) -> bool:
    """Whether TensorRT can give it FP32 sums between FP16 tensors."""
    if op_of(node) == "Gemm":
        unscaled = all(node.attributes.get_float(name, 1.0) == 1 for name in ("alpha", "beta"))
        return unscaled and opset >= _OPTIONAL_BIAS_OPSET
    return op_of(node) in ("MatMul", "Attention") or (op_of(node) == "Einsum" and len(node.inputs) == 2)


def widen_sums(model: ir.Model, plan: Plan) -> None:
    """Follows `apply_types`."""
    wanted = {name for name, choice in plan.nodes.items() if choice.accumulate and not choice.widened}
    nodes = [node for node in model.graph.all_nodes() if node.name in wanted]
    if not nodes:
        return
    if whole := [node for node in nodes if op_of(node) == "Attention"]:
        known = set(model.graph.all_nodes())
        spell_attention(model, whole)
        nodes = [node for node in model.graph.all_nodes() if node.name in wanted or node not in known]
    editor = Editor(model)
    for node in nodes:
        if op_of(node) in ("MatMul", "Gemm", "Einsum") and node.outputs[0].dtype == _HALF:
            _widen(editor, node, node.name if node.name in wanted else node.metadata_props[ORIGIN])


def _widen(editor: Editor, node: ir.Node, owner: str | None) -> None:
    graph, wide, mark = node.graph, node.outputs[0], f"{owner}{SUMS_MARK}"
    assert graph is not None
    operands, readers = inputs_of(node), list(wide.uses())
    node.resize_inputs(2)
    for index, value in enumerate(operands[:2]):
        cast = editor.node("Cast", [value], mark, _FLOAT, to=int(_FLOAT))
        cast.outputs[0].shape = value.shape
        graph.insert_before(node, cast)
        node.replace_input_with(index, cast.outputs[0])
    wide.type = ir.TensorType(_FLOAT)
    result = editor.after(wide, editor.node("Cast", [wide], mark, _HALF, to=int(_HALF)))
    result.shape = wide.shape
    for bias in operands[2:]:
        result = editor.after(result, editor.node("Add", [result, bias], f"{name_of(node)}/bias", _HALF))
        result.shape = wide.shape
    for reader, index in readers:
        reader.replace_input_with(index, result)
    for index in [index for index, output in enumerate(graph.outputs) if output is wide]:
        graph.outputs[index] = result
    swap_names(wide, result)
