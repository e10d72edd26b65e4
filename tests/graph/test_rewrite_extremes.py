"""Rewrites at values that are not finite, or that FP16 cannot hold."""

import numpy as np
import onnx_ir as ir
import pytest

from orchestrator.graph.prepare.normalise import prepare
from orchestrator.graph.rewrites.catalogue import apply_rewrites
from orchestrator.search.hazards import watched_tensors
from tests.graph.rewriting import exported_results, feed_for, parse, results, space_of

NUMBERS = "<float zero = {0}, float far = {-inf}, float none = {nan}, float tiny = {1e-12}, float most = {100},"
NUMBERS += " int64[4] pads = {0, 0, 0, 2}>"


def rewritten(source, name):
    model = prepare(ir.from_proto(source)).model
    return apply_rewrites(model, {name: ["*"]}, "prepared"), model


@pytest.mark.parametrize(
    ("scores", "weights", "expected"),
    [
        ("Where(hidden, far, product)", "Where(hidden, zero, shares)", 0),
        ("Identity(product)", "Mul(shares, m)", np.inf),
    ],
)
def test_added_keys_get_no_weight_from_what_follows_the_softmax(scores, weights, expected):
    source = parse(f"""(float[3,4] q, float[4,5] k, float[5,2] v, float[3,{5 if "hidden" in weights else 1}] m)
        => (float[3,2] y) {NUMBERS} {{ hidden = Greater(m, zero)  product = MatMul(q, k)  scores = {scores}
        shares = Softmax<axis = -1>(scores)  weights = {weights}  y = MatMul(weights, v) }}""")
    feed = {name: np.abs(array) for name, array in feed_for(source).items()}
    feed["m"][:] = np.inf
    done, model = rewritten(source, "align_keys")
    _, [result] = exported_results(ir.to_proto(model), [feed])
    assert done and (result == expected).all()


@pytest.mark.parametrize("bounds", ["none, most", "zero, given"])
def test_a_clip_whose_bound_may_be_nan_stays(bounds):
    source = parse(f"(float[2,3] x, float given) => (float[2,3] y) {NUMBERS} {{ y = Clip(x, {bounds}) }}")
    assert rewritten(source, "whole_regions")[0] == {}


@pytest.mark.parametrize("guard", ["Clip(r, tiny, most)", "Pad(r, pads, tiny)"])
def test_whole_regions_keeps_small_values_in_fp32_on_their_way_to_a_logarithm(tmp_path, guard):
    source = parse(f"(float[2,3] x) => (float[?,?] y) {NUMBERS} {{ r = Abs(x)  safe = {guard}  y = Log(safe) }}")
    feed = {"x": np.float32([[0, 1, 2], [3, 4, 5]]) + ("Pad" in guard)}
    operators, [result] = results(space_of(source, tmp_path), {"whole_regions": ["*"]}, [feed])
    assert not {"Clip", "Pad"} & set(operators)
    assert result.min() == pytest.approx(np.log(1e-12), rel=1e-3)
    assert "r" in watched_tensors(rewritten(source, "whole_regions")[1])
