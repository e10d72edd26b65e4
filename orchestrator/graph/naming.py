"""Gives every node and value a name of its own, staying as close to the user's names as possible."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from orchestrator.graph.values import Editor, name_of

_PATH = "trt-recipe.path:"


def inline_functions(model: ir.Model) -> dict[str, list[str]]:
    """Inline local functions, naming their nodes `<call>/<node>`. Return each such node's other names."""
    if not model.functions:
        return {}
    # The inliner hands a call's metadata down to the nodes that replace it, outermost call first.
    bodies = [model.graph, *(function.graph for function in model.functions.values())]
    for depth, body in enumerate(bodies):
        for node in body.all_nodes():
            node.metadata_props[f"{_PATH}{depth}"] = _own_name(node)
    for function in model.functions.values():
        _make_inlinable(function, model)
    _complete_calls(model, bodies)
    InlinePass()(model)
    model.functions.clear()
    aliases = {}
    for node in model.graph.all_nodes():
        path = [node.metadata_props.pop(key) for key in list(node.metadata_props) if key.startswith(_PATH)]
        node.name = "/".join(path) or node.name
        if len(path) > 1:
            aliases[name_of(node)] = path
    return aliases


def _make_inlinable(function: ir.Function, model: ir.Model) -> None:
    """A function may import another opset if its operators are the same there, and return a value it was given."""
    for domain, version in function.opset_imports.items():
        function.opset_imports[domain] = model.opset_imports.setdefault(domain, version)
    for index, value in enumerate(function.outputs):
        if value.producer() is None or value in function.outputs[:index]:
            function.append(node := ir.node("Identity", [value]))
            function.outputs[index] = node.outputs[0]


def _complete_calls(model: ir.Model, bodies: list[ir.Graph]) -> None:
    """A call may leave out the last results, which the inliner does not expect."""
    for node in (node for body in bodies for node in body.all_nodes()):
        if (function := model.functions.get(node.op_identifier())) is not None:
            node.resize_outputs(max(len(node.outputs), len(function.outputs)))


def name_uniquely(model: ir.Model, aliases: dict[str, list[str]]) -> None:
    """An unnamed node takes its output's name. A repeated name gets a number, and stays as an alias."""
    editor = Editor(model)
    seen: set[str] = set()
    for node in sorted(model.graph.all_nodes(), key=lambda node: not node.name):
        wish = _own_name(node)
        if wish in seen:
            aliases[(unique := editor.fresh(wish))] = [wish, *aliases.get(wish, [])]
            wish = unique
        node.name = wish
        seen.add(wish)

    interface = {*model.graph.inputs, *model.graph.outputs}
    seen = {name_of(value) for value in interface}
    for graph in model.graphs():
        produced = [value for node in graph for value in node.outputs if value.name or value.uses()]
        for value in dict.fromkeys([*graph.inputs, *graph.initializers.values(), *produced]):
            if value not in interface:
                if not value.name or value.name in seen:
                    value.name = editor.fresh(value.name or "value")
                seen.add(value.name)


def _own_name(node: ir.Node) -> str:
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)
