"""Rewrites at values that are not finite, or that FP16 cannot hold."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import numpy_helper

from orchestrator.graph.precision.selectors import Selection
from orchestrator.graph.prepare.normalise import prepare
from orchestrator.graph.rewrites.catalogue import CATALOGUE, apply_rewrites
from orchestrator.search.hazards import watched_tensors
from orchestrator.search.offers import Offers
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


GUARDED = CATALOGUE["unguard_softmax"].example


def test_a_query_that_sees_no_key_gets_zeros_and_no_nan_on_the_way():
    source = parse(GUARDED)
    feed = feed_for(source)
    feed["m"][:], feed["m"][1, 0, 2] = 2, 0
    done, model = rewritten(source, "unguard_softmax")
    _, [result] = exported_results(ir.to_proto(model), [feed])
    assert done and "IsNaN" not in {node.op_type for node in model.graph}
    assert np.argwhere((result == 0).all(axis=-1)).tolist() == [[1, 2]] and np.isfinite(result).all()


@pytest.mark.parametrize("overflowing", ["scores", "projection"])
def test_what_overflows_fp16_in_a_wholly_masked_row_does_not_reach_the_result(tmp_path, overflowing):
    source = parse(GUARDED)
    feed = feed_for(source)
    feed["m"][:], feed["m"][1] = 2, 0
    feed["x"][1] = 5000
    if overflowing == "projection":
        for weights in source.graph.initializer:
            if factor := {"wq": 1e-4, "wk": 1e-4, "w": 50}.get(weights.name):
                weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * factor, weights.name))
    _, [expected] = exported_results(source, [feed])
    operators, [result] = results(space_of(source, tmp_path, default="fp16"), {"unguard_softmax": ["*"]}, [feed])
    assert "IsNaN" not in operators and not result[1].any()
    np.testing.assert_allclose(result, expected, atol=5e-3 * np.abs(expected).max())


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"x, float": "x, float[2,5,8] z, float", "(x, wq)": "(z, wq)"}, id="queries of other tokens"),
        pytest.param({"float[2,1,5,5] m": "float[2,2,5,5] m"}, id="a mask for each head"),
        pytest.param({"Where(lost, zero": "Where(lost, one"}, id="another filling"),
        pytest.param({"hidden = {-inf}": "hidden = {inf}"}, id="a mask that makes NaN"),
        pytest.param({"hidden = {-inf}": "hidden = {-3.4e38}"}, id="a mask that only a lower type makes infinite"),
        pytest.param({"Add(scores, mask)": "Add(logs, mask)", "masked =": "logs = Log(scores) masked ="}, id="logs"),
        pytest.param(
            {"tokens = Transpose<perm = [0, 2, 1, 3]>": "tokens = Transpose<perm = [2, 0, 1, 3]>"}, id="order"
        ),
        pytest.param({"y = MatMul(rows, w)": "p = MatMul(rows, w) s = ReduceSum(rows) y = Add(p, s)"}, id="read twice"),
    ],
)
def test_a_guard_stays_where_the_mask_does_not_tell_which_rows_it_clears(changes):
    text = GUARDED
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    assert rewritten(parse(text), "unguard_softmax")[0] == {}


@pytest.mark.parametrize("name", ["lean_attention", "unguard_softmax"])
def test_a_mask_with_an_override_is_not_written_anew(tmp_path, name):
    spread = "some = Greater(m, one)  seen = Expand(some, square)"
    text = GUARDED.replace("seen = Greater(m, one)", spread).replace("float[2,1,5,5] m", "float[2,1,1,5] m")
    source = parse(text.replace("int64[4] heads", "int64[2] square = {5, 5}, int64[4] heads"))
    assert Offers(space_of(source, tmp_path / "free"), {}, [name]).sites(name)
    offers = Offers(space_of(source, tmp_path / "held", [Selection("rule", "fp32", ["node_mask"])]), {}, [name])
    assert not offers.sites(name) and list(offers.overrides_in_the_way(name).values()) == [["node_mask"]]


def test_the_guard_goes_also_once_the_biases_are_in_the_matrices():
    first = "n = LayerNormalization(x, wg)  q0 = MatMul(n, wq)  q1 = Add(q0, wb)"
    text = GUARDED.replace("q1 = MatMul(x, wq)", first).replace("MatMul(x,", "MatMul(n,")
    source = parse(text.replace("float[8,7] w", "float[8,7] w, float[8] wg, float[8] wb"))
    model, chosen = prepare(ir.from_proto(source)).model, {"bias_free_qkv": ["*"], "unguard_softmax": ["*"]}
    assert apply_rewrites(model, chosen, "prepared").keys() == chosen.keys()
    feeds, expected = exported_results(source, [feed_for(source)])
    np.testing.assert_allclose(list(exported_results(ir.to_proto(model), feeds))[1], expected, atol=1e-5)


def test_attentions_side_by_side_get_their_shared_mask_before_either_reads_it():
    twin = """scores2 = MatMul(q, k)  masked2 = Add(scores2, mask)  shares2 = Softmax<axis = -1>(masked2)
        lost2 = IsNaN(shares2)  safe2 = Where(lost2, zero, shares2)  mixed2 = MatMul(safe2, v)
        tokens2 = Transpose<perm = [0, 2, 1, 3]>(mixed2)  rows2 = Reshape(tokens2, joined)  y2 = MatMul(rows2, w)"""
    text = GUARDED.replace("shares =", f"{twin} shares =").replace("y = MatMul(rows, w)", "y1 = MatMul(rows, w)")
    done, model = rewritten(parse(text.removesuffix("}") + "y = Add(y1, y2) }"), "unguard_softmax")
    assert len(done["unguard_softmax"]) == 2
    onnx.checker.check_model(ir.to_proto(model), full_check=True)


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
