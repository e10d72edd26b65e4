"""Gives every node and value a name of its own, staying as close to the user's names as possible."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedFunctionsPass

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
    InlinePass()(model)
    RemoveUnusedFunctionsPass()(model)
    aliases = {}
    for node in model.graph.all_nodes():
        path = [node.metadata_props.pop(key) for key in list(node.metadata_props) if key.startswith(_PATH)]
        node.name = "/".join(path) or node.name
        if len(path) > 1:
            aliases[name_of(node)] = path
    return aliases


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
