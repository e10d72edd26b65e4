"""Which Adds are kept apart from their convolutions on a runtime where the fused kernel races."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from orchestrator.engine.client import build_engine
from orchestrator.engine.jobs import BuildJob
from orchestrator.engine.options import BuildOptions
from orchestrator.graph.precision.residuals import unfuse_branches
from tests.e2e.failing import needs_builder
from tests.engine.support import noise
from tests.graph.support import parse, prepared, random_feed, run

RACING = {
    "a projected shortcut": "b = Conv(a, w)  c = Conv(b, w)  d = Conv(a, w)  y = Add(c, d)",
    "the Conv first": "b = Conv(a, w)  c = Tanh(x)  y = Add(b, c)",
    "a scale and a shift between": "b = Conv(a, w)  c = Mul(b, k)  d = Add(k, c)  e = Tanh(x)  y = Add(e, d)",
    "an addend that is computed from the Conv's input": "b = Conv(a, w)  c = Tanh(a)  y = Add(c, b)",
    "a Sum": "b = Conv(a, w)  c = Tanh(x)  y = Sum(b, c)",
    "an addend that gives the Conv only a shape": "c = Tanh(x)  s = Shape(c)  r = Reshape(a, s)  b = Conv(r, w)"
    "  y = Add(b, c)",
    "an addend that is broadcast": "b = Conv(a, w)  c = GlobalMaxPool(x)  y = Add(c, b)",
}
SAFE = {
    "a residual block": "b = Conv(a, w)  c = Relu(b)  d = Conv(c, w)  y = Add(d, a)",
    "a bias": "b = Conv(a, w)  y = Add(b, k)",
    "an input of the model": "b = Conv(k2, w)  y = Add(b, x)",
    "a result that is stored anyway": "b = Conv(a, w)  c = Tanh(x)  d = Add(b, c)  y = Mul(d, b)",
    "no Conv": "b = Tanh(x)  y = Add(a, b)",
}


def subject(body, sizes="2,4,5,3"):
    rank = sizes.count(",") + 1
    text = f"(float[{sizes}] x, float[{sizes}] k2) => (float[{sizes}] y) {{ a = Relu(x)  {body} }}"
    return parse(text, w=(4, 4, *[1] * (rank - 2)), k=(4, *[1] * (rank - 2)))


def unfused(original):
    changed = prepared(original).model
    unfuse_branches(changed)
    return ir.to_proto(changed)


def engine_of(proto, folder):
    onnx.save(proto, folder / "model.onnx")
    options = BuildOptions(runtime="tensorrt-rtx", capability="12.0")
    build_engine(BuildJob(onnx=folder / "model.onnx", folder=folder, options=options))
    return (folder / "model.engine").read_bytes()


def flattens(proto):
    return sum(node.op_type == "Flatten" for node in proto.graph.node)


@pytest.mark.parametrize("sizes", ["2,4,5,3", "n,4,h,3", "2,4,7", "1,4,2,3,5"])
@pytest.mark.parametrize("form", RACING)
def test_where_branches_meet_the_add_is_flattened_and_gives_the_same_bits(form, sizes):
    original = subject(RACING[form], sizes)
    changed, feed = unfused(original), random_feed(original)
    onnx.checker.check_model(changed, full_check=True)
    assert (flattens(changed), changed.graph.output[0].name) == (2, "y")
    np.testing.assert_array_equal(run(changed, feed), run(original, feed))


@pytest.mark.parametrize("form", SAFE)
def test_an_add_that_cannot_race_stays_fusable(form):
    assert flattens(unfused(subject(SAFE[form]))) == 0


@pytest.mark.parametrize(
    ("first", "second"), [((1, 4, 5, 3), (2, 4, 1, 3)), ((2, 4, 1, 1), (2, 4, 5, 3)), ((1, 4, 5, 1), (1, 4, 5, 0))]
)
def test_operands_of_unknown_sizes_are_still_broadcast(first, second):
    text = "(float[a,4,b,c] x, float[d,4,e,f] z) => (float[n,4,h,v] y) { p = Conv(x, w)  q = Tanh(z)  y = Add(p, q) }"
    original, feed = parse(text, w=(4, 4, 1, 1)), {"x": noise(*first), "z": noise(*second)}
    changed = unfused(original)
    assert flattens(changed) == 2
    np.testing.assert_array_equal(run(changed, feed), run(original, feed))


@needs_builder
def test_an_addend_of_unknown_rank_is_kept_apart_too(tmp_path):
    original = subject(RACING["the Conv first"], "2,4,16,16")
    changed, feed = prepared(original).model, random_feed(original)
    next(node for node in changed.graph if node.op_type == "Tanh").outputs[0].shape = None
    unfuse_branches(changed)
    proto = ir.to_proto(changed)
    assert flattens(proto) == 2
    np.testing.assert_array_equal(run(proto, feed), run(original, feed))
    assert b"ReshReshAdd" in engine_of(proto, tmp_path)


def test_a_sum_of_three_with_a_constant_keeps_its_result():
    original = subject("b = Conv(a, w)  c = Tanh(x)  y = Sum(k, b, c)")
    changed, feed = unfused(original), random_feed(original)
    assert flattens(changed) == 3
    np.testing.assert_array_equal(run(changed, feed), run(original, feed))


@needs_builder
@pytest.mark.parametrize("form", ["a projected shortcut", "an addend that is broadcast"])
def test_tensorrt_rtx_gives_the_flattened_add_a_kernel_of_its_own(tmp_path, form):
    assert b"ReshAddResh" in engine_of(unfused(subject(RACING[form], "2,4,16,16")), tmp_path)
