"""A trtexec line that misbehaved, imported and checked against its model."""

import json

import numpy as np
import onnx

from tests.engine.support import model, noise

pytest_plugins = ["tests.e2e.commands"]

START = "trtexec --onnx=m.onnx --fp16 --precisionConstraints=obey"


def test_wildcards_select_their_nodes(cli):
    text = """(float[1,4,4,4] x) => (float[1,4,4,4] y) {
        a = Conv(x, w)  b = LayerNormalization(a, gain)  y = Softmax(b) }"""
    made = model(text, w=noise(4, 4, 1, 1), gain=noise(4))
    for number, node in enumerate(made.graph.node):
        node.name = f"{node.op_type}_{number}"
    onnx.save(made, "m.onnx")
    pins = "--layerPrecisions=LayerNormalization_*:fp32,Softmax_*:fp32,Conv_0:fp32"
    assert cli("import", f"{START} --noTF32 {pins} --timingCacheFile=x.tc").code == 0
    done = cli("check", "m.yaml", "--json")
    assert done.code == 0
    assert sorted(json.loads(done.out)["rules"].values()) == [["Conv_0"], ["LayerNormalization_1"], ["Softmax_2"]]


def test_check_explains_a_name_that_was_meant_as_a_kind(cli):
    text = """(float[4,8] x) => (float[4,8] y) {
        mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Pow(centred, two)
        variance = ReduceMean(square, last)  safe = Add(variance, epsilon)  spread = Sqrt(safe)
        y = Div(centred, spread) }"""
    onnx.save(model(text, last=np.array([-1]), two=np.float32(2), epsilon=np.float32(1e-5)), "m.onnx")
    assert cli("import", f"{START} --layerPrecisions=layernorm:fp32 --layerOutputTypes=layernorm:fp32").code == 0
    done = cli("check", "m.yaml")
    assert done.code == 2 and "m.yaml:" in done.out and "block: layernorm" in done.out
    assert cli("check", "m.yaml", "--set", "precision.overrides=[{block: layernorm, precision: fp32}]").code == 0
