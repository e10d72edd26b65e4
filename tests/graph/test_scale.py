"""The benchmark's models at a small size. Its times are measured by `benchmarks/scale.py`, not here."""

import tracemalloc

import onnx
import pytest

from benchmarks import scale
from orchestrator.graph.files import save_model
from orchestrator.graph.plan import Policy
from orchestrator.graph.precision.lower import typed_graph
from orchestrator.graph.precision.planner import Planner
from orchestrator.graph.prepare.normalise import prepare_file
from orchestrator.graph.values import PIECE
from tests.graph.support import convert


@pytest.mark.parametrize("step", scale.STEPS.values(), ids=scale.STEPS)
def test_chains_longer_than_the_recursion_limit(tmp_path, step):
    result = convert(onnx.load(scale.write_long_model(tmp_path, step, 1200)))
    assert len(result.plan.nodes) == 1200


def test_a_large_weight_is_never_held_whole(tmp_path):
    size = 6 * 4 * PIECE
    ready = prepare_file(scale.write_large_model(tmp_path, size, layers=1))
    tracemalloc.start()
    try:
        save_model(typed_graph(ready.model, Planner(ready.model, Policy()).plan()), tmp_path / "out", inline_limit=0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out" / "model.onnx.data").stat().st_size >= size / 2
    assert peak < size * 0.75
