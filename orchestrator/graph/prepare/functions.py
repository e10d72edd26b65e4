"""Inlines local functions. onnx-ir's pass takes quadratic time to name many calls of one, and forgets their origin."""

from graphlib import CycleError, TopologicalSorter

import onnx_ir as ir

from orchestrator.graph.prepare.naming import own_name
from orchestrator.graph.values import name_of, subgraphs

_MOST_NODES = 2_000_000


def inline_functions(model: ir.Model) -> dict[str, list[str]]:
    """Name the new nodes `<call>/<node>`, and return the parts of each such name."""
    if not model.functions:
        return {}
    if _inlined_size(model) > _MOST_NODES:
        raise ValueError(f"its functions expand to more than {_MOST_NODES:,} nodes")
    for function in model.functions.values():
        for domain, version in function.opset_imports.items():  # ONNX allows another only if the operators are alike
            model.opset_imports.setdefault(domain, version)
        _separate_results(function)
    paths: dict[ir.Node, list[str]] = {}
    pending = [model.graph]
    while pending:
        for node in pending.pop():  # also visits the nodes that replace a call
            if node.op_identifier() in model.functions:
                _inline(node, model.functions[node.op_identifier()], paths)
            else:
                pending += subgraphs(node)
    model.functions.clear()
    return {name_of(node): path for node, path in paths.items()}


def _inlined_size(model: ir.Model) -> int:
    """A few functions that each call the next twice would fill any memory."""
    calls = {key: [node.op_identifier() for node in body.all_nodes()] for key, body in model.functions.items()}
    sizes: dict[ir.OperatorIdentifier, int] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            sizes[key] = 1 + sum(sizes[callee] for callee in calls.get(key, ()))
    except CycleError as error:
        raise ValueError(f"the function {error.args[1][0][1]} calls itself") from None
    return sum(sizes.get(node.op_identifier(), 1) for node in model.graph.all_nodes())


def _separate_results(function: ir.Function) -> None:
    """Each result takes the name that the caller gives it, so it cannot be an argument or another result."""
    for index, value in enumerate(function.outputs):
        if value.producer() is None or value in function.outputs[:index]:
            function.append(node := ir.node("Identity", [value], name="Identity"))
            function.outputs[index] = node.outputs[0]


def _inline(call: ir.Node, function: ir.Function, paths: dict[ir.Node, list[str]]) -> None:
    if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise ValueError(f"{own_name(call)} has more inputs or outputs than the function {function.name}")
    body, path = function.graph.clone(), paths.pop(call, None) or [own_name(call)]
    arguments = dict.fromkeys(body.inputs) | dict(zip(body.inputs, call.inputs, strict=False))
    for node in body.all_nodes():
        paths[node] = [*path, own_name(node)]
        node.name = "/".join(paths[node])
        _bind_attributes(node, {**function.attributes, **call.attributes})
        for index, operand in enumerate(node.inputs):
            if operand is not None and operand in arguments:
                node.replace_input_with(index, arguments[operand])
        for value in node.outputs:
            value.name = value.name and "/".join([*path, value.name])
    nodes, results = list(body), list(body.outputs)
    body.outputs.clear()
    body.remove(nodes)
    assert call.graph is not None
    call.graph.insert_after(call, nodes)
    for old, new in zip(call.outputs, results, strict=False):
        new.name, new.type, new.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    call.graph.remove(call, safe=True)


def _bind_attributes(node: ir.Node, given: dict[str, ir.Attr]) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.ref_attr_name is None:
            continue
        del node.attributes[name]
        source = given.get(attribute.ref_attr_name)
        if source is None or source.value is None:
            continue
        if source.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            raise ValueError(f"{node.name} is given a graph through a function's attribute, which is not supported")
        node.attributes[name] = ir.Attr(name, source.type, source.value)
