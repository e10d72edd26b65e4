"""The run path in real child processes, with stand-ins for TensorRT and the GPU."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from orchestrator.core.errors import EngineError, InputError
from orchestrator.engine.client import check_loads
from orchestrator.samples.store import read_folder
from tests.engine import scenarios
from tests.engine.support import Bench, batches, calls, linear, noise, recorded, stand_in

SAMPLES = [{"x": noise(2, 64)}]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        bench = stand_in(monkeypatch, tmp_path_factory.mktemp("plan"), "rtx-1.7")
        bench.build(linear(batch="n")[0], profiles=[batches(1, 2, 4)])
    return bench.engine.read_bytes()


@pytest.fixture
def bench(monkeypatch, tmp_path, plan):
    made = stand_in(monkeypatch, tmp_path, "rtx-1.7")
    made.engine.write_bytes(plan)
    return made


@pytest.mark.parametrize(("backend", "launch"), [("driver", ", CUDA graph"), ("pycuda", "no CUDA graph")])
def test_each_sample_gets_its_profile_and_the_most_usual_is_timed(bench, monkeypatch, backend, launch):
    monkeypatch.setenv("TRT_RECIPE_CUDA", backend)
    latency = scenarios.several_profiles(bench).latency
    switches = calls(bench.folder, "profile")
    assert switches == [(1,), (0,)] * (len(switches) // 2) != []  # The samples are repeated, in their order.
    assert (latency.median, latency.p99, latency.throughput_per_s, latency.copy_in) == (50, 50, 20, 50)
    assert launch in latency.method
    assert backend in latency.method


@pytest.mark.parametrize("one_call_in", [3, 280])
def test_the_call_that_differs_most_from_the_first_is_kept(bench, monkeypatch, one_call_in):
    result, [first] = bench.run(SAMPLES)
    assert not result.findings
    assert not (bench.folder / "out-repeated").exists()

    monkeypatch.setenv("STANDIN_RACE", f"{one_call_in}:0.5")
    result, [again] = bench.run(SAMPLES)
    [farthest] = read_folder(bench.folder / "out-repeated")
    assert [finding.code for finding in result.findings] == ["engine-unsteady"]
    np.testing.assert_array_equal(again["y"], first["y"])
    np.testing.assert_allclose(farthest["y"], first["y"] + 0.5)


@pytest.mark.parametrize("scenario", [scenarios.shape_input, scenarios.empty_tensor])
def test_inputs_of_every_kind(bench, scenario):
    scenario(bench)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"x": noise(5, 64)}, r"x is \[5, 64\], outside \[1, 64\] to \[4, 64\]"),
        ({"x": noise(2, 32)}, r"shape \[2, 32\], but the engine takes \[-1, 64\]"),
        ({"z": noise(2, 64)}, "lacks the engine's input 'x'"),
    ],
)
def test_a_sample_that_does_not_fit_is_bad_input(bench, sample, message):
    with pytest.raises(InputError, match=message):
        bench.run([sample])


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("context:no kernel", "context-failed", "while creating the execution context: no kernel"),
        ("run:bad launch", "run-failed", "while running the samples: bad launch"),
        (f"run:signal {signal.SIGSEGV:d}", "segfault", "while running the samples"),
        ("allocate:cudaErrorMemoryAllocation", "out-of-memory", "cuMemAlloc"),
    ],
)
def test_failures_are_told_apart(bench, monkeypatch, fault, code, words):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    with pytest.raises(EngineError, match=words) as caught:
        bench.run(SAMPLES)
    assert caught.value.code == code
    assert "== loading the engine" in caught.value.log


def test_a_crash_in_the_profiler_costs_only_the_layer_times(bench, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", f"profile:signal {signal.SIGSEGV:d}")
    result, _ = bench.run(SAMPLES, timed=True)
    assert (result.latency.median, result.layer_times) == (50, [])


def test_an_engine_that_cannot_be_captured_is_timed_without_a_graph(bench, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "capture:not capturable")
    assert "no CUDA graph" in bench.run(SAMPLES, timed=True)[0].latency.method


def test_a_runtime_cache_that_does_not_match_is_reported_and_kept(bench, tmp_path):
    (tmp_path / "cache").write_bytes(b"another GPU's")
    result, [output] = bench.run(SAMPLES, runtime_cache=tmp_path / "cache")
    assert [finding.code for finding in result.findings] == ["timing-cache"]
    assert (tmp_path / "cache").read_bytes() == b"another GPU's"
    np.testing.assert_allclose(output["y"], linear()[1](SAMPLES[0]["x"]), atol=1e-5)


def test_nothing_is_timed_while_classic_tensorrt_loads(monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "10.16", fault="context:slow")
    benches = [Bench(tmp_path / name, "tensorrt") for name in "ab"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each: (each.build(linear(batch=2)[0]), each.run(SAMPLES, timed=True)), benches))
    compiling, timers = set(), []
    for call in recorded(tmp_path):
        if call["what"].startswith("context "):
            compiling ^= {call["pid"]}
        elif call["what"] == "timed":
            assert not compiling
            timers.append(call["pid"])
    assert len(set(timers)) == 2
    assert timers == sorted(timers, key=timers.index), "the two timings were interleaved"


@pytest.mark.parametrize(("version", "together"), [("10.16", False), ("rtx-1.7", True)])
def test_only_builds_that_time_no_kernels_run_together(monkeypatch, tmp_path, version, together):
    runtime = stand_in(monkeypatch, tmp_path, version, fault="build:slow").runtime
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: Bench(tmp_path / name, runtime).build(linear()[0]), "ab"))
    events = [call["what"] for call in recorded(tmp_path) if call["what"] in ("build starts", "build ends")]
    assert (events[1] == "build starts") == together


def test_a_quick_run_gives_a_latency_and_the_layers_but_no_copies(bench):
    result, _ = bench.run(SAMPLES, timed=True, quick=True)
    assert (result.latency.median, result.latency.iterations, result.latency.copy_in) == (50, 3, None)
    assert {layer.ms for layer in result.layer_times} == {0.25}


def test_check_loads_accepts_a_prefixed_plan_and_refuses_another_versions(bench, plan, monkeypatch):
    bench.engine.write_bytes((2).to_bytes(4, "little") + b"{}" + plan)
    check_loads(bench.engine, "tensorrt-rtx")
    monkeypatch.setenv("STANDIN_VERSION", "rtx-1.4")
    with pytest.raises(EngineError, match=r"loading the engine.*wrong version"):
        check_loads(bench.engine, "tensorrt-rtx")
