"""Constants in every form, and those that FP16 cannot hold."""

import numpy as np
import onnx
import pytest

from tests.graph.support import convert, fp32, parse

LOWEST = float(np.finfo(np.float32).min)
KEEP = np.array([[True, True, False], [False, False, False]])


def graph(body, **weights):
    return parse(f"(float[2,3] x, bool[2,3] keep) => (float[2,3] y) {{ {body} }}", **weights)


@pytest.mark.parametrize(
    "constant",
    [
        "k = Constant<value = float[3] {1, 2, 3}>()",
        "k = Constant<value_float = 2.5>()",
        "k = Constant<value_floats = [1.0, 2.0, 3.0]>()",
        "s = Shape(x)  k = ConstantOfShape<value = float[1] {2.5}>(s)",
        "s = Shape(x)  k = ConstantOfShape(s)",
        "c = Constant<value_float = 2.5>()  k = Identity(c)",
        "c = Constant<value_float = 2.5>()  k = Cast<to=1>(c)",
    ],
)
def test_constants_are_stored_low(constant):
    result = convert(graph(f"{constant}  y = Add(x, k)"))
    assert result.reads("y") == ["fp16", "fp16"]
    assert result.ops().count("Cast") == 2
    result.assert_close()


@pytest.mark.parametrize("as_node", [True, False])
def test_sparse_constants(as_node):
    model = graph("y = Add(x, k)")
    values, indices = (
        onnx.numpy_helper.from_array(np.float32([7]), "k"),
        onnx.numpy_helper.from_array(np.int64([[1, 2]])),
    )
    sparse = onnx.helper.make_sparse_tensor(values, indices, [2, 3])
    if as_node:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["k"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    assert convert(model).emulate({"x": np.zeros((2, 3)), "keep": KEEP})[0].tolist() == [[0, 0, 0], [0, 0, 7]]


@pytest.mark.parametrize(
    "masked",
    [
        "m = Where(keep, x, big)",
        "f = Cast<to=1>(keep)  g = Sub(one, f)  bias = Mul(g, big)  m = Add(x, bias)",
        "s = Shape(x)  fill = ConstantOfShape<value = float[1] {-1e9}>(s)  m = Where(keep, x, fill)",
        "m = Add(x, causal)",
        "bias = Mul(hidden, big)  m = Add(x, bias)",
    ],
)
def test_a_mask_is_clamped(masked):
    model = graph(f"{masked}  y = Softmax(m)", big=LOWEST, one=1.0, causal=~KEEP * -1e9, hidden=~KEEP * 1.0)
    result = convert(model)
    assert result.codes() == ["constant-clamped"]
    assert result.reads("y") == ["fp16"]
    result.assert_close({"keep": KEEP})


def test_a_mask_that_stays_in_fp32_is_left_alone():
    result = convert(graph("m = Where(keep, x, big)  y = Softmax(m)", big=LOWEST), fp32(name="*"))
    assert (result.codes(), result.plan.clamps) == ([], {})


@pytest.mark.parametrize("body", ["y = Clip(x, low, high)", "y = Min(high, x)", "y = Max(x, low)"])
def test_a_bound_is_clamped(body):
    result = convert(graph(body, low=LOWEST, high=1e9))
    assert set(result.codes()) == {"constant-clamped"}
    assert set(result.reads("y")) == {"fp16"}
    result.assert_close()


@pytest.mark.parametrize(
    ("body", "reader"),
    [
        ("y = BatchNormalization(x, ones, ones, ones, variance)", "y"),
        ("y = Div(x, big)", "y"),
        ("r = Unsqueeze(variance, zero)  y = Div(x, r)", "y"),
        ("r = Add(variance, variance)  y = Div(x, r)", "y"),
        ("y = Where(keep, x, low)", "y"),
        ("m = Mul(x, low)  y = Sigmoid(m)", "m"),
        ("m = Sub(variance, x)  y = Softmax(m)", "m"),
        ("m = Max(x, big)  y = Div(m, m)", "m"),
        ("a = Abs(x)  e = Add(a, tiny)  r = Sqrt(e)  y = Div(x, r)", "y"),
    ],
)
def test_other_outliers_keep_their_readers_in_fp32(body, reader):
    model = graph(body, ones=[1.0] * 3, variance=[1, 1e6, 1e7], big=1e6, low=-1e6, tiny=1e-12, zero=[0])
    result = convert(model)
    assert set(result.codes()) == {"constant-out-of-range"}
    assert set(result.reads(reader)) == {"fp32"}
    assert not result.plan.clamps


def test_an_override_that_loses_a_constant_is_a_warning():
    result = convert(graph("y = Div(x, big)", big=1e6), {"op": "Div", "precision": "fp16"})
    assert [(finding.severity, finding.tensor) for finding in result.plan.findings] == [("warning", "big")]


def test_bf16_holds_large_values():
    result = convert(graph("y = Div(x, big)", big=1e6), default="bf16")
    assert (result.reads("y"), result.plan.findings) == (["bf16", "bf16"], [])


def test_bf16_does_not_round_the_lowest_float_to_infinity():
    body = "f = Cast<to=1>(keep)  g = Sub(one, f)  bias = Mul(g, big)  m = Add(x, bias)  y = Softmax(m)"
    convert(graph(body, big=LOWEST, one=1.0), default="bf16").assert_close({"keep": KEEP})


def test_infinities_stay():
    result = convert(graph("y = Where(keep, x, big)", big=-np.inf), {"name": "y", "precision": "fp16"})
    assert result.codes() == []
    result.assert_close({"keep": KEEP})
