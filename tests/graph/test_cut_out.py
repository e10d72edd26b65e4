"""What a cut-out holds, and that it computes what the whole model does there."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from orchestrator.graph.cut_out import cut_out
from orchestrator.graph.prepare.normalise import prepare
from orchestrator.graph.shapes import Analysis
from tests.graph.rewriting import feed_for, parse

CHAIN = """(float[n,3,4,4] x, float[3,3,1,1] w) => (float[?,?,?,?] y) {
    a = Conv(x, w)  b = Conv(a, w)  c = Tanh(b)  site = Conv(c, w)
    size = Shape(x)  d = Reshape(site, size)  e = Conv(d, w)  f = Conv(e, w)  y = Add(f, c) }"""


def cut(text, inputs):
    model = prepare(ir.from_proto(parse(text))).model
    return cut_out(model, [model.graph.node("node_site")], Analysis(model, inputs))


def test_it_reaches_to_the_nearest_convolutions_and_computes_the_same():
    part = prepare(cut(CHAIN, {"x": [2, 3, 4, 4]})).model
    assert [node.outputs[0].name for node in part.graph] == ["b", "c", "site", "d", "e"]
    assert [(value.name, list(value.shape)) for value in part.graph.inputs] == [("a", [2, 3, 4, 4])]
    assert [value.name for value in part.graph.outputs] == ["c", "e"]
    whole = parse(CHAIN)
    whole.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, "ace"))
    a, *expected = onnxruntime.InferenceSession(whole.SerializeToString()).run(list("ace"), feed_for(whole, n=2))
    actual = onnxruntime.InferenceSession(ir.to_proto(part).SerializeToString()).run(None, {"a": a})
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_site_that_is_read_only_for_its_shape_stays():
    text = "(float[2,3] x) => (int64[2] y) { site = Tanh(x)  y = Shape(site) }"
    assert [value.name for value in cut(text, {}).graph.outputs] == ["site"]


@pytest.mark.parametrize(
    "text",
    [
        CHAIN,
        "(float[5,3] x, int64[2] at) => (float[2,3] y) { site = Gather(x, at)  y = Tanh(site) }",
        """(float[1,3,4,4] x, float[1,3,2,2] wp, float[3,3,1,1] w) => (float[1,3,4,4] y) {
            size = Shape(x)  large = Resize(wp, , , size)  site = Conv(large, w)  y = Add(x, site) }""",
    ],
    ids=["an unknown shape", "indices as an input", "a constant"],
)
def test_there_is_none_where_it_could_not_be_timed(text):
    assert cut(text, {}) is None
