"""What must hold of any running engine. Run on the GPU where there is one, and on the stand-in everywhere."""

import numpy as np

from orchestrator.core.tensors import Profile, Span
from tests.engine.support import batches, linear, model, noise


def several_profiles(bench):
    onnx_model, expected = linear(batch="n")
    bench.build(onnx_model, profiles=[batches(1, 4, 8), batches(16, 32, 32)])
    samples = [{"x": noise(rows, 64, seed=rows)} for rows in (1, 32, 5, 8)]
    result, outputs = bench.run(samples, timed=True)
    for sample, output in zip(samples, outputs, strict=True):
        np.testing.assert_allclose(output["y"], expected(sample["x"]), atol=5e-3)
    assert result.latency.shapes == {"x": [5, 64]}
    return result


def shape_input(bench):
    reshape = model("(float[24] x, int64[2] to) => (float[a,b] y) { r = Reshape(x, to)  y = Neg(r) }")
    spans = [Span(min=[2, 4], opt=[4, 6], max=[6, 12]), Span(min=[8, 2], opt=[12, 2], max=[12, 3])]
    bench.build(reshape, profiles=[Profile(values={"to": span}) for span in spans])
    x, shapes = noise(24), [(4, 6), (12, 2), (2, 12)]
    _, outputs = bench.run([{"x": x, "to": np.array(shape)} for shape in shapes])
    for shape, output in zip(shapes, outputs, strict=True):
        np.testing.assert_array_equal(output["y"], -x.reshape(shape))


def pass_through(bench):
    text = """(float16[4] x, float[2] stamp, int64[3] ids, float gain) => (float16[4] y, float[2] stamp, int64[3] twice,
        float less) { y = Neg(x)  twice = Add(ids, ids)  less = Neg(gain) }"""
    bench.build(model(text))
    sample = {"x": noise(4), "stamp": noise(2), "ids": np.array([1, -2, 3]), "gain": np.float32(2)}
    _, [output] = bench.run([sample])
    np.testing.assert_array_equal(output["y"], -sample["x"].astype(np.float16))
    np.testing.assert_array_equal(output["stamp"], sample["stamp"])
    assert (output["twice"].tolist(), output["less"].tolist()) == ([2, -4, 6], -2)


def empty_tensor(bench):
    bench.build(model("(float[n,64] x) => (float[n,64] y) { y = Neg(x) }"), profiles=[batches(0, 2, 4)])
    _, outputs = bench.run([{"x": noise(0, 64)}, {"x": noise(2, 64)}])
    assert outputs[0]["y"].shape == (0, 64)
    np.testing.assert_array_equal(outputs[1]["y"], -noise(2, 64))
