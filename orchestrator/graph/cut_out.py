"""A small model of a few nodes and their neighbours, at fixed shapes, whose engine is quickly built and timed.

It reaches to the nearest convolutions and products on both sides, since they decide the layouts and fusions between.
"""

from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from orchestrator.graph.ops import HEAVY
from orchestrator.graph.shapes import Analysis
from orchestrator.graph.values import has_subgraphs, inputs_of, op_of, precision_of

_REACH = 8


def cut_out(model: ir.Model, nodes: Sequence[ir.Node], known: Analysis) -> ir.Model | None:
    """None where a shape is unknown, or where random inputs would not do."""

    def contents(value: ir.Value) -> ir.TensorProtocol | None:
        array = None if value.is_initializer() else known.constant(value)
        return value.const_value if array is None else ir.Tensor(array, value.dtype)

    def fixed(value: ir.Value) -> bool:
        return precision_of(value) is not None and None not in (known.shape(value) or [None])

    def fits(node: ir.Node) -> bool:
        plain = node.graph is model.graph and not node.domain and not has_subgraphs(node)
        fed = all(fixed(value) or contents(value) is not None for value in inputs_of(node))
        return plain and fed and all(fixed(value) and contents(value) is None for value in node.outputs)

    if not all(map(fits, nodes)):
        return None
    inside = {*_around(nodes, ir.Node.predecessors, fits), *_around(nodes, ir.Node.successors, fits)}
    graph = ir.Graph([], [], nodes=[], opset_imports={"": model.opset_imports[""]}, name="cut_out")
    copies: dict[ir.Value, ir.Value] = {}
    for node in (node for node in model.graph if node in inside):
        for value in (value for value in dict.fromkeys(inputs_of(node)) if value not in copies):
            copies[value] = copy = _like(value, known)
            copy.const_value = contents(value)
            (graph.inputs.append if copy.const_value is None else graph.register_initializer)(copy)
        operands = [value and copies[value] for value in node.inputs]
        copies |= {value: _like(value, known) for value in node.outputs}
        results = [copies[value] for value in node.outputs]
        graph.append(ir.Node("", node.op_type, operands, node.attributes.values(), outputs=results, name=node.name))
        for value in node.outputs:
            readers = [reader for reader in value.consumers() if op_of(reader) != "Shape"]
            if not readers or not inside.issuperset(readers) or value.is_graph_output():
                graph.outputs.append(copies[value])
    takes_time = _all_vary(graph, [copies[node.outputs[0]] for node in nodes])
    return ir.Model(graph, ir_version=model.ir_version) if takes_time else None


def _all_vary(graph: ir.Graph, values: Sequence[ir.Value]) -> bool:
    """At fixed shapes, what is made from sizes alone is a constant, which takes no time."""
    varying = set(graph.inputs)
    for node in graph:
        varying.update(() if varying.isdisjoint(node.inputs) else node.outputs)
    return varying.issuperset(values)


def _around(
    start: Sequence[ir.Node], step: Callable[[ir.Node], Iterable[ir.Node]], fits: Callable[[ir.Node], bool]
) -> set[ir.Node]:
    found, edge = set(start), list(start)
    for _ in range(_REACH):
        fresh = {other for node in edge for other in step(node) if other not in found and fits(other)}
        found, edge = found | fresh, [node for node in fresh if op_of(node) not in HEAVY]
    return found


def _like(value: ir.Value, known: Analysis) -> ir.Value:
    return ir.Value(name=value.name, type=value.type, shape=ir.Shape(known.shape(value) or []))
