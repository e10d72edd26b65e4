"""Rewrites that the search tries on engines must not change what a graph computes."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.emulation.session import open_session
from orchestrator.graph.files import save_model
from orchestrator.graph.plan import Policy
from orchestrator.graph.prepare.normalise import prepare
from orchestrator.search.candidate import Proposal
from orchestrator.search.lock_form import pack, unpack
from orchestrator.search.plan_space import Workbench
from tests.engine.support import model, noise

TEXT = """(float[1,6,5,5] x, float[1,7,9,2] grid, float[1,6,2,7] query) => (float[1,6,2,9] y) {
    features = Tanh(x)  sampled = GridSample(features, grid)  y = MatMul(query, sampled) }"""


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "raised", [["node_y"], ["node_sampled", "node_y"], ["node_features", "node_sampled", "node_y"]]
)
def test_barriers_and_unrolled_products_keep_the_result(tmp_path, seed, raised):
    prepared = prepare(ir.from_proto(model(TEXT)))
    bench = Workbench(save_model(prepared.model, tmp_path), prepared.outline, Policy(), [])
    feed = {"x": noise(1, 6, 5, 5, seed=seed), "grid": noise(1, 7, 9, 2, seed=seed), "query": noise(1, 6, 2, 7)}
    plain = Proposal(raised=bench.units.to_fp32(raised, "to test"))
    fast = plain.model_copy(update={"unrolled": ["node_y"], "barriers": ["node_sampled"]})
    assert unpack(pack(fast, bench), bench) == fast
    results, operators = [], []
    for proposal in (plain, fast):
        typed = bench.typed(bench.plan(proposal), proposal)
        onnx.checker.check_model(ir.to_proto(typed), full_check=True)
        operators.append({node.op_type for node in typed.graph})
        with open_session(emulation_graph(typed), "the graph") as session:
            results.append(session.run(feed)["y"])
    assert (operators[0] - operators[1], "Conv" in operators[1]) == ({"MatMul"}, True)
    np.testing.assert_allclose(*results, atol=1e-6)
