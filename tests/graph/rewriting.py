"""Runs a graph with and without a rewrite."""

import numpy as np
import onnx
import onnx_ir as ir

from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import open_session
from orchestrator.graph.files import save_model
from orchestrator.graph.plan import Policy
from orchestrator.graph.prepare.normalise import prepare
from orchestrator.search.candidate import Candidate
from orchestrator.search.plan_space import PlanSpace


def parse(text, opset=17, seed=0):
    """Inputs whose names start with `w` become weights, which are positive where they start with `wp`."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    rng = np.random.default_rng(seed)
    for value in [value for value in model.graph.input if value.name.startswith("w")]:
        shape = [size.dim_value for size in value.type.tensor_type.shape.dim]
        array = rng.uniform(0.5, 2, shape) if value.name.startswith("wp") else rng.normal(size=shape)
        array /= np.sqrt(np.prod(shape[1:])) if len(shape) > 1 else 1
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array, np.float32), value.name))
        model.graph.input.remove(value)
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
    return model


def space_of(model, folder, selections=(), **policy):
    prepared = prepare(ir.from_proto(model))
    return PlanSpace(save_model(prepared.model, folder), prepared.outline, Policy(**policy), selections)


def feed_for(model, seed=0, **sizes):
    rng = np.random.default_rng(seed)
    shapes = {
        v.name: [d.dim_value or sizes[d.dim_param] for d in v.type.tensor_type.shape.dim] for v in model.graph.input
    }
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def typed(space, rewrites):
    candidate = Candidate(rewrites=rewrites)
    graph = space.typed(space.plan(candidate), candidate)
    onnx.checker.check_model(ir.to_proto(graph), full_check=True)
    return graph


def results(space, rewrites, feeds):
    graph = typed(space, rewrites)
    operators = [node.op_type for node in graph.graph]
    with open_session(emulation_graph(graph), "the graph") as session:
        return operators, [session.run(feed)["y"] for feed in feeds]
