"""The default placement, `throughout`, and smoothing."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from orchestrator.core.choices import Quantisation
from orchestrator.engine.client import build_engine
from orchestrator.engine.jobs import BuildJob
from orchestrator.engine.options import BuildOptions
from orchestrator.graph.emulation.rounding import emulation_graph
from orchestrator.graph.files import save_model
from orchestrator.graph.plan import Policy
from orchestrator.graph.precision.lower import weak_network
from orchestrator.graph.quantise.pairs import scale_for
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.samples.store import sample_path, write_tensors
from orchestrator.search.accuracy.tracer import Tracer
from orchestrator.search.candidate import Candidate
from orchestrator.search.judged_samples import JudgedSamples
from orchestrator.search.plan_space import PlanSpace
from tests.graph.quantising import calibrated, filters, pair, quantised, residual_net, scale_of
from tests.graph.support import from_proto, parse, prepared, random_feed, run

FUSING, SMOOTH = Quantisation(placement="fusing"), Quantisation(smooth=True)


def silu(name, source, weights):
    return f"{name} = Conv({source}, {weights})  {name}_s = Sigmoid({name})  {name}_a = Mul({name}, {name}_s)  "


def yolo_block():
    text = f"""(float[1,16,4,4] x, float[1,8,8,8] skip) => (float[1,8,8,8] y)
        <float[4] twice = {{1, 1, 2, 2}}, int64[2] halves = {{8, 8}}> {{
        {silu("first", "x", "w0")} left, right = Split<axis=1>(first_a, halves)
        {silu("inner", "right", "w1")} sum = Add(right, inner_a)  stages = Concat<axis=1>(left, right, sum)
        {silu("mix", "stages", "w2")} pool = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(mix_a)
        pools = Concat<axis=1>(mix_a, pool)  {silu("narrow", "pools", "w3")} up = Resize(narrow_a, , twice)
        joined = Concat<axis=1>(up, skip)  y = Conv(joined, w4) }}"""
    sizes = [(16, 16), (8, 8), (8, 24), (8, 16), (8, 16)]
    return parse(text, **{f"w{i}": filters(*size, 1, 1, seed=i) for i, size in enumerate(sizes)})


def node_of(result, op):
    return next(name for name, node in result.nodes.items() if node.op_type == op)


def test_every_tensor_of_a_yolo_block_is_int8_and_carriers_keep_the_scale():
    result = quantised(yolo_block())
    split = node_of(result, "Split")
    shared = [
        [(split, 0), ("inner", 0), ("sum", 0), ("stages", 0), ("stages", 1), ("stages", 2), ("mix", 0)],
        [("pool", 0), ("pools", 0), ("pools", 1), ("narrow", 0)],
        [("up", 0), ("joined", 0), ("joined", 1), ("y", 0)],
    ]
    scales = [{float(scale_of(pair(result, *use))) for use in uses} for uses in shared]
    assert list(map(len, scales)) == [1, 1, 1] and len(set.union(*scales)) == 3
    assert pair(result, "sum", 1) and pair(result, "inner") is pair(result, "sum", 0) is pair(result, "stages", 1)
    for unit in ("first", "inner", "mix", "narrow"):  # Each SiLU can join its Conv, and hands on INT8 alone.
        assert not pair(result, f"{unit}_s") and not pair(result, f"{unit}_a", 0) and not pair(result, f"{unit}_a", 1)
        assert [node.op_type for node in result.nodes[f"{unit}_a"].successors()] == ["QuantizeLinear"]
    result.assert_close(tolerance=0.05)


def test_a_reader_of_floats_takes_back_the_pairs_that_lead_only_to_it():
    result = quantised(yolo_block(), {"name": "mix", "precision": "fp16"})
    assert not any(pair(result, name) for name in ("stages", "sum", node_of(result, "Split")))
    assert pair(result, "inner") and pair(result, "pools") and pair(result, "up")


def test_an_addition_does_not_round_what_a_float_kernel_wrote():
    result = quantised(yolo_block(), {"name": "inner", "precision": "fp16"})
    assert not pair(result, "sum", 0) and not pair(result, "sum", 1) and pair(result, "stages", 2)


def test_a_residual_addition_still_joins_its_conv():
    result = quantised(residual_net(loud=20))
    assert pair(result, "add2", 1) is pair(result, "c3") and not pair(result, "add2", 0) and pair(result, "mean")
    result.assert_close(tolerance=0.05)


def test_a_squeeze_and_excitation_block_stays_in_int8():
    text = f"""(float[1,8,4,4] x) => (float[1,8,4,4] y) {{ {silu("c", "x", "w")} mean = GlobalAveragePool(c_a)
        excite = Conv(mean, w)  gate = Sigmoid(excite)  gated = Mul(c_a, gate)  y = Conv(gated, w) }}"""
    result = quantised(parse(text, w=filters(8, 8, 1, 1)))
    assert pair(result, "mean") is pair(result, "gated", 0) is not None and pair(result, "gated", 1)
    result.assert_close(tolerance=0.05)


def test_a_transformers_residuals_and_tied_weights_are_left_as_they_were():
    text = """(float[2,4,8] x) => (float[2,4,8] y) { n = LayerNormalization(x, one)  h = MatMul(n, w)  r = Add(x, h)
        m = LayerNormalization(r, one)  t = Transpose(w)  g = MatMul(m, t)  y = Add(r, g) }"""
    model = parse(text, opset=19, w=filters(8, 8), one=np.ones(8))
    assert quantised(model, quantisation=FUSING).typed == quantised(model).typed


def test_fp8_keeps_the_pairs_of_its_residuals_and_pools():
    result = quantised(residual_net(), default="fp8")
    assert (
        pair(result, "add2", 1) and result.typed == quantised(residual_net(), default="fp8", quantisation=FUSING).typed
    )


def test_the_operands_of_an_int8_sum_are_calibrated_for_the_conv_behind_it():
    assert calibrated(yolo_block())[0].tensors["inner_a"].readers == ["mix"]


@pytest.mark.filterwarnings("error")
def test_a_range_beyond_fp16_gets_its_greatest_scale():
    assert scale_for(np.array([1e9]), "int8", ir.DataType.FLOAT16) == 65504


def test_a_sum_in_front_of_the_last_residual_addition_is_calibrated():
    text = """(float[1,4,4,4] x) => (float[1,4,4,4] y) { a = Conv(x, v)  r = Relu(a)  b = Conv(x, w)  s = Relu(b)
        sum = Add(r, s)  c = Conv(x, w)  y = Add(sum, c) }"""
    result = quantised(parse(text, v=filters(4, 4, 1, 1), w=filters(4, 4, 1, 1, seed=1)))
    assert pair(result, "sum", 0) and pair(result, "sum", 1)
    result.assert_close(tolerance=0.05)


HARMED_BY_ONE_SCALE = {
    "unlike halves": "c = Mul(x, gain)  a, b = Split<axis=1, num_outputs=2>(c)  z = Conv(a, v)  y = Conv(b, v)",
    "a loud neighbour in a Concat": """c = Mul(x, gain)  both = Concat<axis=1>(c, x)  z = Conv(both, wide)
        y = Conv(x, w)""",
    "an interpolation": 'z = Relu(x)  small = Resize<mode="linear">(z, , half)  y = Conv(small, w)',
    "a Slice before a smoothed layer": "z = Mul(x, spike)  row = Slice(z, start, end, axis)  y = MatMul(row, m)",
    "two shapes of a smoothed tensor": "h = Mul(x, spike)  y = MatMul(h, m)  f = Flatten<axis=3>(h)  z = Gemm(f, m)",
}


@pytest.mark.parametrize("body", HARMED_BY_ONE_SCALE.values(), ids=HARMED_BY_ONE_SCALE)
def test_no_scale_is_shared_where_that_would_cost_much_accuracy(body):
    spike = np.array([60.0] + [1] * 7)
    constants = {
        "gain": np.array([50.0, 50, 1, 1]).reshape(4, 1, 1),
        "spike": spike,
        "half": np.array([1, 1, 0.5, 0.5]),
        "m": filters(8, 8) / spike[:, None],
        "v": filters(4, 2, 1, 1),
        "w": filters(4, 4, 1, 1),
        "wide": filters(4, 8, 1, 1),
    }
    rank = "?,?" if "Gemm" in body else "?,?,?,?"
    text = f"""(float[2,4,8,8] x) => (float[?,?,?,?] y, float[{rank}] z)
        <int64[1] start = {{0}}, int64[1] end = {{1}}, int64[1] axis = {{2}}> {{ {body} }}"""
    model = parse(
        text, opset=19, **{name: array for name, array in constants.items() if re.search(rf"\b{name}\b", body)}
    )
    feed = random_feed(model)
    exact, found = run(model, feed)[0], quantised(model, quantisation=SMOOTH).emulate(feed)[0]
    assert np.linalg.norm(found - exact) < 0.02 * np.linalg.norm(exact)


def random_network(seed):
    rng, tensors, lines = np.random.default_rng(seed), ["x"], []
    forms = [
        "{0} = Conv({1}, w)",
        "{0}c = Conv({1}, w)  {0} = Relu({0}c)",
        "{0}c = Conv({1}, w)  {0}s = Sigmoid({0}c)  {0} = Mul({0}c, {0}s)",
        "{0} = Add({1}, {2})",
        "{0} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({1})",
        "{0} = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>({1})",
        "{0} = Transpose<perm=[0,1,3,2]>({1})",
        "{0}c = Concat<axis=1>({1}, {2})  {0} = Conv({0}c, v)",
        "{0}a, {0}b = Split<axis=1, num_outputs=2>({1})  {0} = Concat<axis=1>({0}b, {0}a)",
    ]
    for number in range(9):
        lines.append(rng.choice(forms).format(f"t{number}", tensors[-1], rng.choice(tensors)))
        tensors.append(f"t{number}")
    text = f"(float[1,4,4,4] x) => (float[1,4,4,4] y) {{ {'  '.join(lines)}  y = Conv({tensors[-1]}, w) }}"
    return parse(text, opset=19, w=filters(4, 4, 1, 1, seed=seed), v=filters(4, 8, 1, 1, seed=seed))


@pytest.mark.parametrize("seed", range(12))
def test_emulation_follows_the_pairs_of_random_networks_and_no_carrier_changes_the_scale(seed):
    model = random_network(seed)
    convs = [node.output[0] for node in model.graph.node if node.op_type == "Conv"]
    rules = [{"name": convs[seed % (len(convs) - 1)], "precision": "fp32"}] if seed % 2 and len(convs) > 1 else []
    result, feed = quantised(model, *rules, unquantised="fp32"), random_feed(model)
    np.testing.assert_allclose(result.emulate(feed)[0], run(result.typed, feed)[0], atol=1e-5)
    exact = run(model, feed)[0]
    assert np.linalg.norm(result.emulate(feed)[0] - exact) < 0.1 * np.linalg.norm(exact)
    for name, node in result.nodes.items():
        if node.op_type in ("Concat", "Split", "MaxPool") and pair(result, name):
            after = [user for user in node.successors() if user.op_type != "Transpose"]
            assert all(user.op_type == "QuantizeLinear" for user in after)
            assert all(scale_of(user) == scale_of(pair(result, name)) for user in after)


@pytest.mark.parametrize("seed", range(12, 32))
def test_it_has_every_pair_of_the_placement_fusing(seed):
    model = random_network(seed)
    scales = calibrated(model)[0]
    fusing, throughout = quantised(model, scales=scales, quantisation=FUSING), quantised(model, scales=scales)
    for name in {node.output[0] for node in model.graph.node} & fusing.nodes.keys():
        for index in range(len(fusing.nodes[name].inputs)):
            assert pair(throughout, name, index) or not pair(fusing, name, index)


def loud_layer(product="MatMul(h, w)"):
    """Channel 3 of `h` is 60 times the others. A residual Add reads `h` too."""
    gain, weights = np.ones(32), filters(32, 32)
    gain[3], weights[3] = 60, weights[3] / 10
    text = f"(float[8,32] x) => (float[8,32] y, float[8,32] z) {{ h = Mul(x, gain)  y = {product}  z = Add(h, y) }}"
    return parse(text, gain=gain, w=weights.T if "transB" in product else weights)


@pytest.mark.parametrize("product", ["MatMul(h, w)", "Gemm<transB=1>(h, w)"])
@pytest.mark.parametrize("options", [{}, {"opset": 13, "weak": True}])
def test_smoothing_lowers_the_error_of_a_layer_with_a_loud_channel(product, options):
    model = loud_layer(product)
    model.opset_import[0].version = 13
    feed = random_feed(model)
    exact = run(model, feed)
    plain, smooth = quantised(model, **options), quantised(model, quantisation=SMOOTH, **options)
    for index in (0, 1):
        errors = [np.abs(result.emulate(feed)[index] - exact[index]).mean() for result in (plain, smooth)]
        assert errors[1] < 0.4 * errors[0]
    if options:
        network = quantised(model, quantisation=SMOOTH, lower=weak_network, **options)
        np.testing.assert_allclose(run(network.typed, feed)[0], smooth.emulate(feed)[0], atol=0.03)


def test_emulating_a_smoothed_layer_shows_its_operands_at_their_own_size():
    model = loud_layer()
    result, feed = quantised(model, quantisation=SMOOTH, unquantised="fp32"), random_feed(model)
    emulation = emulation_graph(from_proto(result.typed))
    emulation.graph.outputs.append(next(node for node in emulation.graph if node.name == "y").inputs[0])
    y, z, read = run(ir.serde.serialize_model(emulation), feed)
    np.testing.assert_allclose(y, run(result.typed, feed)[0], atol=1e-5)
    np.testing.assert_allclose(read, z - y, atol=0.01 * np.abs(read).max())


def test_an_even_tensor_is_not_smoothed():
    model = parse("(float[8,32] x) => (float[8,32] y) { y = MatMul(x, w) }", w=filters(32, 32))
    assert calibrated(model)[0].tensors["x"].smoothing is None


@pytest.mark.parametrize(("model", "quantisation"), [(yolo_block, Quantisation()), (loud_layer, SMOOTH)])
def test_tensorrt_builds_it(model, quantisation, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    onnx.save(quantised(model(), quantisation=quantisation).typed, tmp_path / "model.onnx")
    options = BuildOptions(runtime="tensorrt-rtx", capability="8.9", profiles=[])
    assert build_engine(BuildJob(onnx=tmp_path / "model.onnx", folder=tmp_path, options=options)).engine_bytes


def test_the_error_of_a_pair_is_charged_to_the_product_that_it_serves(tmp_path):
    text = """(float[1,8,6,6] x) => (float[1,8,5,5] y) {
        r = Relu(x)  pool = MaxPool<kernel_shape=[2,2]>(r)  y = Conv(pool, w) }"""
    model = parse(text, opset=19, w=filters(8, 8, 1, 1))
    ready, feed = prepared(model), random_feed(model)
    path, scales = save_model(ready.model, tmp_path / "model"), calibrated(model)[0]
    space = PlanSpace(path, ready.outline, Policy(default="int8"), (), scales=scales)
    write_tensors(sample_path(tmp_path / "in", 0), feed)
    write_tensors(sample_path(tmp_path / "out", 0), {"y": run(model, feed)[0]})
    samples = JudgedSamples(tmp_path / "in", tmp_path / "out", ["only"], {"y": OutputGate(max_abs=1e-3)}, tmp_path)
    assert Tracer(space, samples).trace(Candidate(), 0).blame.quantised["y"] > 0.95
