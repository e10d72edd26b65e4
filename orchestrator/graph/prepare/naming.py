"""Gives every node and value a name of its own, staying as close to the user's names as possible."""

import onnx_ir as ir

from orchestrator.graph.values import Editor, name_of


def name_uniquely(model: ir.Model, aliases: dict[str, list[str]]) -> None:
    """An unnamed node takes its output's name. A repeated name gets a number, and stays as an alias."""
    editor = Editor(model)
    seen: set[str] = set()
    for node in sorted(model.graph.all_nodes(), key=lambda node: not node.name):
        wish = own_name(node)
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


def own_name(node: ir.Node) -> str:
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)
