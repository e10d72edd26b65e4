"""What is written into the graph for weak typing, and the proof of FP32 nodes by an engine's results."""

import numpy as np
import onnx_ir as ir
import pytest

from orchestrator.graph.emulation.session import open_session
from orchestrator.graph.emulation.witness import find_witnesses
from orchestrator.graph.precision.amplify import amplify_norms
from orchestrator.graph.precision.masks import select_masks
from orchestrator.graph.precision.parser_words import drop_restated_axes, restate_axes, use_plain_attributes
from orchestrator.graph.precision.pinned_constants import added_pins, beyond_fp16, factor_constants
from orchestrator.graph.prepare.inference import infer_all_types
from tests.engine.support import model, noise

CENTRED = "mean = ReduceMean(x, axes)  rest = Sub(x, mean)  square = Pow(rest, two)  v = ReduceMean(square, axes)"
NORMS = {
    "spelled": f"{CENTRED}  safe = Add(v, eps)  root = Sqrt(safe)  n = Div(rest, root)",
    "rms": "square = Mul(x, x)  v = ReduceMean(square, axes)  safe = Add(eps, v)  root = Sqrt(safe)"
    "  inverse = Reciprocal(root)  n = Mul(x, inverse)",
    "operator": "n = LayerNormalization<epsilon=1e-3>(x, gamma)",
}


def graph(body, epsilon=1e-5):
    weights = {
        "axes": [-1],
        "two": np.float32(2),
        "eps": np.float32(epsilon),
        "gamma": 1 + noise(16),
        "w": noise(16, 16),
    }
    text = f"(float[2,4,16] x) => (float[2,4,16] y) {{ {body}  both = Add(n, x)  y = MatMul(both, w) }}"
    made = ir.from_proto(model(text, **weights))
    infer_all_types(made)
    return made


def names(made):
    return [node.name for node in made.graph]


def result(made, x):
    with open_session(made, "it") as session:
        return session.run({"x": x})


@pytest.mark.parametrize("epsilon", [1e-12, 1e-5, 0.1])
@pytest.mark.parametrize("form", NORMS)
def test_an_amplified_norm_gives_the_same_bits_and_can_be_proven(form, epsilon):
    plain, amplified, x = graph(NORMS[form], epsilon), graph(NORMS[form], epsilon), noise(2, 4, 16) * 4
    amplify_norms(amplified, names(plain))
    assert len(added_pins(amplified)) == 1
    assert not any(beyond_fp16(value) for node in amplified.graph for value in node.inputs)
    exact = result(plain, x)
    np.testing.assert_array_equal(result(amplified, x)["y"], exact["y"])

    engine = {"y": exact["y"].astype(np.float16)}
    norm = names(plain)[:-2]
    assert find_witnesses(plain, names(plain), [({"x": x}, {"y": engine["y"] * np.float16(1.002)})]) == {}
    assert find_witnesses(amplified, [*norm, "node_both"], [({"x": x}, engine)]) == dict.fromkeys(norm, 0)


def test_a_norm_is_left_alone_if_its_result_would_change():
    outside = graph(f"{CENTRED}  root = Sqrt(v)  safe = Add(root, eps)  n = Div(rest, safe)")
    leaking = graph(NORMS["spelled"].replace("n = Div", "m = Div") + "  n = Add(m, mean)")
    for made in (outside, leaking):
        amplify_norms(made, names(made))
        assert added_pins(made) == []


def test_an_engine_that_overflowed_proves_nothing_and_a_later_sample_may():
    calm, wild = noise(2, 4, 16), noise(2, 4, 16) * 4000

    def subject():
        return graph(NORMS["spelled"].replace("n = Div(rest, root)", "m = Div(rest, root)  n = Mul(m, eps)"), 1e3)

    exact = [result(subject(), x) for x in (calm, wild)]
    samples = [({"x": x}, {"y": out["y"] * 1.002}) for x, out in zip((calm, wild), exact, strict=True)]
    assert find_witnesses(subject(), ["node_square"], samples) == {"node_square": 1}
    overflowed = [({"x": wild}, {"y": np.full_like(wild, np.nan)})]
    assert find_witnesses(subject(), ["node_square"], overflowed) == {}


@pytest.mark.parametrize("number", [1e-12, 1e-38, 1e-7, 1e-6, 7e4, -1e9, -3.4028234663852886e38])
def test_a_number_beyond_fp16_becomes_an_exact_product_of_numbers_within_it(number):
    body, x = "zero = Sub(x, x)  far = Add(zero, eps)  n = Div(far, eps)", noise(2, 4, 16)
    made = graph(body, number)
    factor_constants(made, ["node_far"])
    assert added_pins(made)
    factors = [v for node in made.graph if node.name in added_pins(made) for v in node.inputs if v.is_initializer()]
    assert all(2**-15 <= abs(value.const_value.numpy().item()) <= 2**14 for value in factors)
    np.testing.assert_array_equal(result(made, x)["y"], result(graph(body, number), x)["y"])


def test_a_reduction_of_opset_18_also_gets_its_axes_where_8_5_looks_for_them():
    made, x = graph(NORMS["spelled"]), noise(2, 4, 16)
    restate_axes(made)
    assert [list(node.attributes.get_ints("axes")) for node in made.graph if "Reduce" in node.op_type] == [[-1], [-1]]
    drop_restated_axes(made)
    np.testing.assert_array_equal(result(made, x)["y"], result(graph(NORMS["spelled"]), x)["y"])


def test_attributes_are_written_as_the_parsers_want_them():
    text = """(float[1,2,8,8] x, float[1,4] rois, int64[1] batch) => (float[1,2,1,1] y) {
        q = QuantizeLinear(w, s, z)  d = DequantizeLinear(q, s, z)  conv = Conv(x, d)
        set = ScatterND<reduction="none">(conv, at, conv)  y = RoiAlign(set, rois, batch) }"""
    made = ir.from_proto(model(text, w=noise(2, 2, 3, 5), s=np.float32(0.1), z=np.int8(0), at=[[0]]))
    use_plain_attributes(made)
    attributes = [{name: each.value for name, each in node.attributes.items()} for node in list(made.graph)[2:]]
    assert attributes == [{"kernel_shape": (3, 5)}, {}, {"sampling_ratio": 0}]


def test_a_mask_that_is_an_output_becomes_a_where_too():
    text = "(float[2,16] x) => (float[2,16] y) { p = MatMul(x, w)  open = Greater(p, zero)  y = Cast<to = 1>(open) }"
    made = ir.from_proto(model(text, w=noise(16, 16), zero=np.float32(0)))
    infer_all_types(made)
    expected = result(made, noise(2, 16))["y"]
    select_masks(made)
    assert made.graph[-1].op_type == "Where"
    np.testing.assert_array_equal(result(made, noise(2, 16))["y"], expected)
