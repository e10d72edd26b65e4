"""Subgraphs, functions, plugins, old opsets and stale notes."""

import numpy as np
import onnx
import pytest

from orchestrator.core.errors import InputError
from orchestrator.graph import onnx_api
from tests.graph.support import convert, fp32, parse, prepared, random_feed, run

FUNCTION = '<domain: "local", opset_import: ["": 17, "local": 1]>'


@pytest.mark.parametrize("branch", [True, False])
def test_if_with_own_weights_outer_values_and_equal_names(branch):
    text = """(float[2,2] x, bool c) => (float[2,2] y) {
        a = Tanh(x)
        y = If(c) <
            then_branch = t () => (float[2,2] r) <float[2,2] w = {1, 2, 3, 4}> { [proj] r = MatMul(a, w) },
            else_branch = e () => (float[2,2] r) <float[2,2] w = {4, 3, 2, 1}> { [proj] r = MatMul(a, w) }> }"""
    result = convert(parse(text))
    assert result.reads("proj") == result.reads("proj_2") == ["fp16", "fp16"]
    result.assert_close({"c": np.array(branch)})


def test_branches_that_return_an_outer_value_or_a_constant():
    text = """(float[2] x, bool c) => (float[2] y) {
        a = Tanh(x)
        y = If(c) <then_branch = t () => (float[2] r) { r = Identity(a) },
                   else_branch = e () => (float[2] k) { k = Constant<value_floats=[0.1, 1e9]>() }> }"""
    for branch in (True, False):
        convert(parse(text)).assert_close({"c": np.array(branch)})


def test_loop():
    text = """(float[2,2] x) => (float[2,2] y, float[3,2,2] all) {
        y, all = Loop(n, , x) <body = b (int64 i, bool go, float[2,2] s) => (bool go, float[2,2] t, float[2,2] t) {
            m = MatMul(s, w)  t = Tanh(m) }> }"""
    result = convert(parse(text, n=np.int64(3), w=(2, 2)))
    assert result.reads("m") == ["fp16", "fp16"]
    state = (feed := random_feed(result.original))["x"]
    for _ in range(3):
        state = np.tanh(state @ onnx.numpy_helper.to_array(result.original.graph.initializer[1]))
    last, steps = result.emulate(feed)
    np.testing.assert_allclose([last, steps[-1]], [state, state], atol=0.01)


def test_scan():
    text = """(float[2] s0, float[5,2] x) => (float[2] y, float[5,2] all) {
        y, all = Scan(s0, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] row) => (float[2] t, float[2] u) {
            m = MatMul(row, w)  t = Add(s, m)  u = Relu(t) }> }"""
    result = convert(parse(text, w=(2, 2)))
    assert result.reads("m") == ["fp16", "fp16"]
    result.assert_close()


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_sequences_inside_the_graph(kind):
    text = f"""({kind}[2,2] x) => ({kind}[2,2] y) {{
        a = Tanh(x)  s = SplitToSequence(a)  b = ConcatFromSequence<axis=0>(s)  y = Tanh(b) }}"""
    result = convert(parse(text))
    assert result.reads("a") == result.reads("y") == ["fp16"]
    result.assert_close()


def test_nested_functions_are_selected_by_call_or_by_node():
    text = f"""(float[2,2] x) => (float[2,2] y) {{ [one] a = local.Outer(x, w)  [two] y = local.Outer(a, w) }}
        {FUNCTION} Outer (x, w) => (y) {{ [proj] m = MatMul(x, w)  [act] y = local.Inner<slope=0.5>(m) }}
        {FUNCTION} Inner <slope> (x) => (y) {{ k = Constant<value_float: float=@slope>()  [scale] y = Mul(x, k) }}"""
    model = parse(text, w=(2, 2))

    def raised(name):
        result = convert(model, fp32(name=name))
        result.assert_close()
        return [node for node, precision in result.plan.precisions().items() if precision == "fp32"]

    assert raised("two") == ["two/proj", "two/act/scale"]
    assert raised("proj") == ["one/proj", "two/proj"]
    assert raised("one/act/*") == ["one/act/scale"]


def test_a_function_with_a_branch_defaults_and_a_missing_argument():
    text = f"""(float[2] x, bool c) => (float[2] y) {{ a = local.F(x, c)  y = local.F<slope=0.5>(a, c) }}
        {FUNCTION} F <slope: float = 0.25> (x, c, low) => (y) {{
            k = Clip(x, low)
            y = If(c) <then_branch = t () => (float[2] r) {{ r = LeakyRelu<alpha: float=@slope>(k) }},
                       else_branch = e () => (float[2] r) {{ r = Neg(x) }}> }}"""
    result = convert(parse(text))
    assert result.emulate({"x": [-8.0, 1], "c": np.array(True)})[0].tolist() == [-1, 1]
    assert result.reads("y/r") == ["fp16"]


def test_functions_with_another_opset_unused_results_and_returned_inputs():
    text = """(float[2] x) => (float[2] y) { a = local.Pair(x)  y = Exp(a) }
        <domain: "local", opset_import: ["": 16]> Pair (x) => (x, t) { t = Tanh(x) }"""
    np.testing.assert_allclose(convert(parse(text)).emulate({"x": [0.0, 1]})[0], [1, np.e], rtol=1e-3)


@pytest.mark.parametrize("op", ["vendor.Warp", "Warp", "GridSample"])
def test_a_plugin_keeps_its_types_unless_a_rule_selects_it(op):
    model = parse(f"(float[2,2] x) => (float[2,2] y) {{ a = Tanh(x)  p = {op}(a)  y = MatMul(p, w) }}", 13, w=(2, 2))
    result = convert(model, valid="." in op)
    assert [result.reads(name)[0] for name in "apy"] == ["fp16", "fp32", "fp16"]
    assert result.nodes["p"].domain == op.rpartition(".")[0]
    assert result.codes() == ["assumed-type"]
    assert convert(model, {"name": "p", "precision": "fp16"}, valid="." in op).ops().count("Cast") == 2


def test_a_plugin_with_mixed_types_and_index_results():
    text = """(float[4] x, float16[4] h) => (float[4] y) {
        v, i = vendor.Pick(x, h)  a = Tanh(v)  y = Gather(a, i) }"""
    result = convert(parse(text))
    assert result.reads("v") == ["fp32", "fp16"]
    assert result.reads("y") == ["fp16"]


def test_a_chain_of_plugins_is_not_inferred_once_for_each(monkeypatch):
    calls, infer = [], onnx_api.infer_types
    monkeypatch.setattr(onnx_api, "infer_types", lambda model: calls.append(infer(model)))
    chain = " ".join(f"p{i} = vendor.Op(x{i})  x{i + 1} = Relu(p{i})" for i in range(30))
    assert len(prepared(parse(f"(float[2] x0) => (float[2] x30) {{ {chain} }}")).facts.findings[0].nodes) == 30
    assert len(calls) <= 2


def test_functions_cannot_fill_the_memory():
    calls = (f"{FUNCTION} F{i} (x) => (y) {{ a = local.F{i + 1}(x)  y = local.F{i + 1}(a) }}" for i in range(30))
    with pytest.raises(InputError, match="expand to more than"):
        prepared(parse("(float[2] x) => (float[2] y) { y = local.F0(x) }" + " ".join(calls)))


def test_opset_6_is_upgraded_under_the_users_names():
    text = """(float[n,2,4,4] x, float[2,2,1,1] w, float[2] b) => (float[n,2,4,4] y) {
        [conv] c = Conv(x, w)  [bn] n = BatchNormalization<is_test=1>(c, b, b, b, b)
        [sum] s = Add<broadcast=1, axis=1>(n, b)  [clip] r = Clip<min=0.0>(s)  [out] y = Softmax<axis=1>(r) }"""
    model = parse(text, 6, w=np.eye(2).reshape(2, 2, 1, 1), b=[1.0, 1.0])
    model.ir_version = 3
    result = convert(model, fp32(name="out"))
    assert (result.facts.opset, result.codes()) == (13, ["opset-upgraded"])
    assert (result.reads("conv")[0], result.reads("out"), result.nodes["out"].op_type) == ("fp16", ["fp32"], "Softmax")
    x = random_feed(model)["x"]
    wanted = np.exp(np.maximum(x + 1, 0))
    np.testing.assert_allclose(result.emulate({"x": x})[0], wanted / wanted.sum((1, 2, 3), keepdims=True), rtol=0.01)


def test_opset_6_slopes_and_scales():
    text = """(float[1,2,1,1] x) => (float[1,2,2,2] y) {
        p = PRelu(x, slopes)  y = Upsample<height_scale=2.0, width_scale=2.0, mode="bilinear">(p) }"""
    (y,) = convert(parse(text, 6, slopes=[2.0, 3.0])).emulate({"x": -np.ones((1, 2, 1, 1))})
    assert y.ravel().tolist() == [-2] * 4 + [-3] * 4


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<mode={}, scales=[1.0, 1.0, 2.5, 2.5]>(x)"),
        (9, "Upsample<mode={}>(x, s)"),
        (10, "Resize<mode={}>(x, s)"),
    ],
)
def test_an_upgrade_keeps_how_old_operators_resample(opset, node, mode):
    text = f"""(float[1,1,4,4] x) => (float[1,1,10,10] y) {{ [up] y = {node.format(f'"{mode}"')} }}"""
    result = convert(parse(text, opset, s=[1, 1, 2.5, 2.5]), default="bf16")
    assert result.nodes["up"].op_type == "Resize"
    result.assert_close()


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("scale", "size"), [(0.6, 4), (1.5, 10), (3.0, 21)])
def test_an_upgrade_keeps_the_sample_points_at_any_scale(mode, scale, size):
    text = f'(float[1,1,7,7] x) => (float[1,1,{size},{size}] y) {{ y = Resize<mode="{mode}">(x, s) }}'
    convert(parse(text, 10, s=[1, 1, scale, scale]), default="bf16").assert_close()


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_an_upgrade_keeps_how_old_operators_flatten(op):
    model = parse(f"(float[2,3,4] x) => (float[2,3,4] y) {{ [node] y = {op}(x) }}", 11)
    result = convert(model, default="bf16")
    assert result.nodes["node"].op_type == op
    result.assert_close()


def test_stale_notes_and_unsorted_nodes():
    text = "(float[2,4] x) => (float[1,4] y) <float16[9] a> { y = MatMul(a, w)  a = Tanh(x) }"
    result = convert(parse(text, w=(4, 4)))
    assert result.codes() == ["stale-shape"]
    assert result.facts.interface.outputs[0].shape == [2, 4]


def test_minus_one_is_a_dynamic_size():
    model = parse("(float[-1,4] x) => (float[-1,4] y) { y = Concat<axis=0>(x, x) }")
    result = convert(model)
    assert result.facts.interface.inputs[0].shape == ["?", 4]
    assert run(result.typed, {"x": np.ones((3, 4))})[0].shape == (6, 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(float[2] x) => (float[2] y) { y = Add(x, ghost) }", "ghost"),
        ("(float[2] x) => (float[2] y) { a = vendor.Op(ghost)  y = Add(x, a) }", "ghost"),
        ("(float[2] x) => (float[2] y) { a = Add(x, y)  y = Relu(a) }", "cycle"),
        ("(float[2] x) => (float[2] y) { y = Mul(x) }", "Mul"),
        ("(float[2] x) => (float[2] y) { y = CastLike(x) }", "CastLike"),
        ("(float[2] x, int64[2] i) => (float[2] y) { y = Add(x, i) }", "int64"),
        (f"(float[2] x) => (float[2] y) {{ y = local.F(x) }} {FUNCTION} F (x) => (y) {{ y = Neg(ghost) }}", "ghost"),
        ("(seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }", "sequence"),
        (
            f"(float[2] x) => (float[2] y) {{ y = local.F(x) }} {FUNCTION} F (x) => (y) {{ y = local.F(x) }}",
            "F calls itself",
        ),
    ],
)
def test_invalid_graphs_are_refused_with_the_cause(text, words):
    with pytest.raises(InputError, match=f"model.onnx.*{words}"):
        prepared(parse(text))
