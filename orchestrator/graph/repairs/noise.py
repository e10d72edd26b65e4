"""Gives random operators fixed noise, so that the engine and the reference can be compared."""

import zlib

import numpy as np
import onnx_ir as ir

from orchestrator.core.findings import Finding, listing
from orchestrator.core.repairs import Repair as Done
from orchestrator.graph.ops import RANDOM
from orchestrator.graph.repairs.writer import FLOAT, INT64, Writer
from orchestrator.graph.support.forms import in_training
from orchestrator.graph.support.release import Release
from orchestrator.graph.support.view import View, setting
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, name_of, op_of

TABLE = 262_139
"""A prime, so that the noise repeats along no axis."""
_DRAWN = (
    f"Each reads a table of up to {TABLE:,} values, seeded by the node's name, in the engine and the reference alike."
)
_DROPPED = "Dropout passes its input on, as in inference, in the engine and the reference alike."


def random_nodes(view: View) -> list[ir.Node]:
    return [node for node in view.model.graph.all_nodes() if op_of(node) in RANDOM or _drops(node, view)]


def _drops(node: ir.Node, view: View) -> bool:
    return op_of(node) == "Dropout" and in_training(node, view) and view.constant(node.inputs[1]) != 0


def fix_noise(model: ir.Model) -> list[Done]:
    """The model must be of opset 13 or later."""
    view, editor = View(model, Release()), Editor(model)
    changed: dict[str, list[str]] = {}
    for node in random_nodes(view):
        w, drops = Writer(editor, view, node), op_of(node) == "Dropout"
        changed.setdefault(_DROPPED if drops else _DRAWN, []).append(name_of(node))
        w.finish([node.inputs[0], w.Expand(np.array(True), w.Shape(node.inputs[0]))] if drops else [_drawn(w, node)])
    remove_unused(model)
    reason = "No two runs of a random operator agree, so nothing could be compared."
    return [Done(name="fixed_noise", nodes=names, reason=reason, change=how) for how, names in changed.items()]


def random_finding(nodes: list[str], repairs: list[Done]) -> Finding:
    message = f"{listing(nodes)} {'draws' if len(nodes) == 1 else 'draw'} random numbers. "
    fix = "For fresh noise on each call, export the model with the noise as an input. For Dropout, call `model.eval()`."
    if repairs:
        message += " ".join(each.change for each in repairs) + " So the engine gives the same result on every call."
    else:
        message += "The engine and the reference draw different ones, so their outputs differ in any precision."
        fix = f"Remove `model.repair: false`, which gives both the same noise. {fix}"
    return Finding(code="random-operator", message=message, fix=fix, nodes=nodes)


def _drawn(w: Writer, node: ir.Node) -> ir.Value:
    # NumPy promises that this generator's stream never changes.
    generator, op = np.random.RandomState(zlib.crc32(name_of(node).encode())), node.op_type
    source, kind = next(iter(node.inputs), None), node.outputs[0].dtype
    shape = w.value(list(setting(node, "shape"))) if source is None else w.Shape(source)
    if op == "Multinomial" and source is not None:
        shape = w.value([w.size(source, 0), setting(node, "sample_size", 1), 1])
    if op.startswith("RandomNormal"):
        table = generator.normal(setting(node, "mean", 0.0), setting(node, "scale", 1.0), TABLE)
    else:
        table = generator.uniform(setting(node, "low", 0.0), setting(node, "high", 1.0), TABLE)
    places = w.Mod(w.count(w.ReduceProd(shape, keepdims=0)), TABLE)
    noise = w.Reshape(w.Gather(table.astype(np.float32), places), shape)
    if op == "Bernoulli":
        noise = w.Less(noise, w.cast(source, FLOAT))
    elif op == "Multinomial":
        bounds = w.part(w.CumSum(w.Softmax(w.cast(source, FLOAT), axis=1), 1), 1, 0, -1)
        noise = w.ReduceSum(w.cast(w.Less(w.Unsqueeze(bounds, [1]), noise), INT64), [2], keepdims=0)
    return w.cast(noise, kind)
