"""The adapter against each version's real names, through a stand-in that has no others."""

import numpy.random
import pytest

from orchestrator.core.errors import EngineError, InputError
from orchestrator.core.tensors import Profile, Span
from orchestrator.engine.client import build_engine
from tests.engine import scenarios
from tests.engine.support import calls, linear, model, noise, stand_in

CLASSIC = ["8.6", "10.3", "10.8", "10.16", "11.4"]


@pytest.mark.parametrize("version", [*CLASSIC, "rtx-1.4", "rtx-1.7"])
def test_every_name_used_exists_in_the_version(monkeypatch, tmp_path, version):
    """One engine with all that reaches another name: options, caches, profiles, a shape input, a found size."""
    bench = stand_in(monkeypatch, tmp_path, version)
    classic = {"dla_core": 1, "version_compatible": True} if version in CLASSIC else {}
    text = "(float[n] x, int64[1] to) => (float[m] y, int64[1,found] at) { y = Reshape(x, to)  at = NonZero(x) }"
    spans = [Span(min=[size], opt=[size], max=[size]) for size in (2, 3)]
    bench.build(
        model(text),
        profiles=[Profile(shapes={"x": span}, values={"to": span}) for span in spans],
        workspace=2**20,
        optimization_level=5,
        aux_streams=2,
        tactic_sources=["cudnn", "jit-convolutions"],
        tf32=False,
        timing_cache=tmp_path / "cache",
        plugins=[numpy.random.mtrand.__file__],  # Any shared library.
        hardware_compatibility="ampere-plus" if classic else "none",
        **classic,
    )
    samples = [{"x": [1.0, 0, 2], "to": [3]}, {"x": [0.0, 0], "to": [2]}]
    result, outputs = bench.run(samples, runtime_cache=tmp_path / "cache", timed=True, **classic)

    assert [output["at"].tolist() for output in outputs] == [[[0, 2]], [[]]]
    assert [layer.nodes for layer in result.layer_times] == [["node_y"], ["node_at"]]
    assert "no CUDA graph" in result.latency.method
    assert calls(tmp_path, "create_network") == [("EXPLICIT_BATCH" if version == "8.6" else "STRONGLY_TYPED",)]
    assert calls(tmp_path, "set_flag") == ([("GPU_FALLBACK",), ("VERSION_COMPATIBLE",)] if classic else [])
    assert calls(tmp_path, "clear_flag") == [("TF32",)]
    assert calls(tmp_path, "profiling_verbosity") == [("DETAILED",)]
    assert calls(tmp_path, "set_memory_pool_limit") == [("WORKSPACE", 2**20)]
    assert calls(tmp_path, "builder_optimization_level") == [(5,)]
    assert calls(tmp_path, "max_aux_streams") == [(2,)]
    has_cudnn = version.startswith(("8.", "10."))
    assert calls(tmp_path, "set_tactic_sources") == [("CUDNN",) * has_cudnn + ("JIT_CONVOLUTIONS",)]
    assert calls(tmp_path, "DLA_core") == ([(1,), (1,)] if classic else [])
    assert calls(tmp_path, "set_compute_capability") == ([] if classic else [("SM89",)])
    assert (tmp_path / "cache").read_bytes().startswith(b"timings" if classic else b"kernels")


@pytest.mark.parametrize("version", ["8.5", "8.6", "10.3", "10.8", "10.16"])
def test_weak_typing_pins_precision_and_output_type_on_every_layer_of_a_node(monkeypatch, tmp_path, version):
    text = """(float[2,8] x) => (float[2,1] top, int64[2,1] index, int64[2] size, float[2] real) {
        a = Add(x, bias)  soft = Softmax(a)  free = Neg(soft)  top, index = TopK(free, k)
        size = Shape(x)  real = Cast<to=1>(size) }"""
    pins = {"node_a": "fp32", "node_soft": "fp32", "node_top": "fp16", "node_size": "fp32", "node_real": "fp16"}
    bench = stand_in(monkeypatch, tmp_path, version)
    bench.build(model(text, bias=noise(1, 8), k=[1]), typing="weak", allowed=["fp16", "int8"], pins=pins)

    wanted = dict.fromkeys(["node_a", "bias", "node_soft", "ONNXTRT_ShapeShuffle_1"], "FLOAT") | {"node_top": "HALF"}
    assert dict(calls(tmp_path, "layer.precision")) == wanted
    assert set(calls(tmp_path, "set_output_type")) == {(layer, 0, dtype) for layer, dtype in wanted.items()}
    assert calls(tmp_path, "set_flag") == [("FP16",), ("INT8",), ("OBEY_PRECISION_CONSTRAINTS",)]
    assert calls(tmp_path, "create_network") == [("EXPLICIT_BATCH",) if version[0] == "8" else ()]


@pytest.mark.parametrize(
    ("version", "options", "lacking"),
    [
        ("8.5", {"optimization_level": 3}, "optimisation level"),
        ("8.5", {"aux_streams": 1}, "auxiliary streams"),
        ("8.5", {"version_compatible": True}, "version-compatible"),
        ("8.5", {"hardware_compatibility": "ampere-plus"}, "hardware compatibility"),
        ("8.6", {"typing": "strong"}, "strong typing"),
        ("8.6", {"allowed": ["bf16"]}, "BF16"),
        ("8.6", {"allowed": ["fp8"]}, "FP8"),
        ("10.8", {"hardware_compatibility": "same-compute-capability"}, "hardware compatibility"),
        ("10.8", {"dla_core": 2}, "DLA core 2"),
        ("11.4", {"typing": "weak"}, "weak typing"),
        ("rtx-1.4", {"typing": "weak"}, "weak typing"),
        ("rtx-1.4", {"capability": "12.1"}, "compute capability 12.1"),
    ],
)
def test_what_a_version_lacks_is_an_error(monkeypatch, tmp_path, version, options, lacking):
    with pytest.raises(InputError, match=f"does not support {lacking}"):
        stand_in(monkeypatch, tmp_path, version).build(linear()[0], **options)


def test_a_parser_error_names_the_node_where_the_parser_gives_only_its_index(monkeypatch, tmp_path):
    unknown = model("(float[2] x) => (float[2] y) { a = Neg(x)  y = custom.Mystery(a) }")
    with pytest.raises(EngineError, match="no plugin of its name is loaded") as caught:
        stand_in(monkeypatch, tmp_path, "8.6").build(unknown)
    assert (caught.value.code, caught.value.nodes) == ("parse-error", ["node_y"])


def test_int64_inputs_are_narrowed_for_8_6_only_where_nothing_is_lost(monkeypatch, tmp_path):
    bench = stand_in(monkeypatch, tmp_path, "8.6")
    scenarios.pass_through(bench)
    with pytest.raises(InputError, match="'ids' has values from 0 to 4294967296"):
        bench.run([{"x": noise(4), "stamp": noise(2), "ids": [0, 1, 2**32], "gain": 1.0}])


def test_timing_caches_are_merged_and_a_foreign_file_is_left_alone(monkeypatch, tmp_path):
    bench, cache = stand_in(monkeypatch, tmp_path, "10.16"), tmp_path / "cache"
    negate = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    monkeypatch.setenv("STANDIN_FAULT", "build:slow")

    def another_build_ends(text):
        if text == "building the engine":
            cache.write_bytes(b"timings theirs")

    assert bench.build(negate, another_build_ends, timing_cache=cache).findings == []
    assert cache.read_bytes() == b"timings node_y theirs"
    monkeypatch.delenv("STANDIN_FAULT")
    cache.write_bytes(b"my notes")
    assert [finding.code for finding in bench.build(negate, timing_cache=cache).findings] == ["timing-cache"]
    assert cache.read_bytes() == b"my notes"


@pytest.mark.parametrize(("refused", "target"), [("", b"null"), ("None", b'"CURRENT"')])
def test_rtx_builds_what_loads_on_a_gpu_that_it_has_no_name_for(monkeypatch, tmp_path, refused, target):
    bench = stand_in(monkeypatch, tmp_path, "rtx-1.4", capability="9.0", refuses=refused)
    bench.build(linear()[0], capability="9.0")
    assert b'"target": ' + target in bench.engine.read_bytes()


def test_8_5_gets_a_profile_where_only_the_data_decides_a_size(monkeypatch, tmp_path):
    bench = stand_in(monkeypatch, tmp_path, "8.5")
    bench.build(model("(float[3] x) => (int64[1,found] at) { at = NonZero(x) }"))
    assert bench.run([{"x": [1.0, 0, 2]}])[1][0]["at"].tolist() == [[0, 2]]
    assert calls(tmp_path, "set_tactic_sources") == [("EDGE_MASK_CONVOLUTIONS", "JIT_CONVOLUTIONS")]


def test_8_5_is_only_asked_to_prefer_pins_once_it_has_refused_to_obey_them(monkeypatch, tmp_path):
    bench = stand_in(monkeypatch, tmp_path, "8.5")
    text = """(float[1,2,4,4] x) => (float[1,2,4,4] y) {
        q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(steps, scale, zero)  c = Conv(d, w)  y = Exp(c) }"""
    numbers = {"scale": numpy.float32(0.1), "zero": numpy.int8(0), "steps": numpy.ones((2, 2, 1, 1), "int8")}
    pins = dict.fromkeys(["node_q", "node_d", "node_w", "node_c", "node_y"], "fp32")
    bench.build(model(text, **numbers), allowed=["fp16", "int8"], pins=pins)
    constraints = [flag for (flag,) in calls(tmp_path, "set_flag") if flag.endswith("CONSTRAINTS")]
    assert [flag.split("_")[0] for flag in constraints] == ["OBEY", "OBEY", "PREFER"]
    assert "Pinned 1 layers" in bench.engine.with_name("build.log").read_text()


def test_a_failed_build_keeps_its_timings_and_tries_the_libraries_kernels(monkeypatch, tmp_path):
    bench = stand_in(monkeypatch, tmp_path, "8.5", fault="build:Could not find any implementation for node node_y.")
    with pytest.raises(EngineError) as caught:
        bench.build(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), timing_cache=tmp_path / "cache")
    assert caught.value.nodes == ["node_y"]
    assert (tmp_path / "cache").read_bytes() == b"timings node_y"
    assert (len(calls(tmp_path, "create_network")), len(calls(tmp_path, "set_tactic_sources"))) == (2, 1)


@pytest.mark.parametrize(("constant", "codes"), [(1e-5, []), (1e-12, ["region-in-fp32"])])
def test_constants_are_not_pinned_if_that_would_keep_a_region_from_fp16(monkeypatch, tmp_path, constant, codes):
    bench = stand_in(monkeypatch, tmp_path, "8.5", region="converts")
    text = "(float[2,8] x) => (float[2,8] y) { a = Add(x, small)  y = MatMul(a, w) }"
    subject = model(text, small=numpy.float32(constant), w=noise(8, 8))
    built = bench.build(subject, allowed=["fp16"], pins={"node_a": "fp32"})
    assert [finding.code for finding in built.findings] == codes
    assert (b"type=half" in bench.engine.read_bytes()) == (not codes)


def test_the_cache_of_another_card_is_used_only_if_that_is_known_to_be_of_the_same_model(monkeypatch, tmp_path):
    bench, cache = stand_in(monkeypatch, tmp_path, "8.5"), tmp_path / "cache"
    cache.write_bytes(b"timings another-card")
    job = bench.job(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), timing_cache=cache)
    assert [finding.code for finding in build_engine(job).findings] == ["timing-cache"]
    assert build_engine(job.model_copy(update={"cache_fits": True})).findings == []
    assert cache.read_bytes() == b"timings another-card node_y"
