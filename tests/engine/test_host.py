"""The probe of the machine, its memo, the doctor, and plan headers."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.core.errors import InputError
from orchestrator.core.host import Host, Runtime
from orchestrator.engine import doctor, probe
from orchestrator.engine.header import read_header
from orchestrator.engine.host import probe_host
from tests.engine.support import stand_in


@pytest.fixture
def probes(monkeypatch):
    """The answers that the slow probe gave, each a new one."""
    given = []

    def answer():
        given.append(Host(runtimes=[Runtime(kind="tensorrt", version=f"10.{len(given)}")]))
        return given[-1]

    monkeypatch.setattr(probe, "probe", answer)
    return given


def test_the_memo_holds_until_a_package_or_the_visible_gpus_change(probes, tmp_path, monkeypatch):
    package = tmp_path / "site" / "tensorrt_bindings"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("__version__ = '1'")
    changes = [
        lambda: monkeypatch.setenv("PYTHONPATH", str(package.parent)),
        lambda: (package / "__init__.py").write_text("__version__ = '22'"),
        lambda: (package.parent / "tensorrt_rtx.py").touch(),
        lambda: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7"),
        lambda: monkeypatch.setenv("__LUNOWUD", "-l2cm:enable=off"),
    ]
    for count, change in enumerate([lambda: None, *changes], 1):
        change()
        assert probe_host(tmp_path) == probe_host(tmp_path) == probes[-1]
        assert len(probes) == count
    (package / "__pycache__").mkdir()
    probe_host(tmp_path)
    assert len(probes) == 6


def test_a_damaged_memo_is_a_miss(probes, tmp_path):
    probe_host(tmp_path)
    [memo] = tmp_path.iterdir()
    choose = random.Random(0).randrange
    for trial in range(40):
        data = bytearray(memo.read_bytes())
        data[choose(len(data))] ^= 1 << choose(8)
        memo.write_bytes(data if trial % 2 else data[: choose(len(data))])
        assert probe_host(tmp_path).runtimes[0].version == f"10.{trial + 1}"


def test_a_refused_gpu_is_remembered_and_explained(monkeypatch, tmp_path):
    stand_in(monkeypatch, tmp_path, "rtx-1.7", capability="9.0", refuses="None CURRENT")
    host = probe_host(tmp_path / "memo")
    assert (host.device.capability, host.cuda, host.problems) == ("9.0", "driver", [])
    assert "incompatible device" in host.runtimes[0].refusal
    assert list((tmp_path / "memo").iterdir())

    [problem] = [found for found in doctor.examine(host) if found.status != "ok"]
    assert (problem.name, problem.status) == ("TensorRT-RTX", "problem")
    assert "1.6" in problem.fix


@pytest.mark.parametrize("fault", ["activate:cudaErrorMemoryAllocation", "context:signal 11"])
def test_a_failure_that_may_pass_is_not_remembered(monkeypatch, tmp_path, fault):
    stand_in(monkeypatch, tmp_path, "10.16", fault=fault)
    host = probe_host(tmp_path / "memo")
    assert host.runtimes[0].refusal
    assert not (tmp_path / "memo").exists()


def test_the_doctor_finds_a_broken_tensorrt_and_a_clash_of_onnxruntimes(monkeypatch, tmp_path):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.10 is missing')")
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.20.dist-info").mkdir()
        (tmp_path / f"{name}-1.20.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.20\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = doctor.examine(probe_host(None))
    problems = {each.name: each for each in found if each.status == "problem"}
    assert "libnvinfer.so.10" in problems["TensorRT"].detail
    assert problems["ONNX Runtime"].fix.startswith("pip uninstall -y onnxruntime onnxruntime-gpu && pip install")
    assert all(each.fix for each in found if each.status != "ok")


def test_the_modules_of_a_cached_run_import_nothing_slow():
    code = "import sys, orchestrator.engine.host, orchestrator.engine.audit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=Path(__file__).parents[2]).split()
    assert not {"numpy", "onnx", "filelock", "asyncio", "tensorrt_rtx"} & set(loaded)


def test_headers(tmp_path):
    engine, plan = tmp_path / "model.engine", b"ftrt" + bytes(20) + bytes([10, 3, 0, 26])
    for data in (plan, (9).to_bytes(4, "little") + b'{"a": 12}' + plan):
        engine.write_bytes(data)
        assert read_header(engine).version == "10.3.0.26"
    for data in (b"", plan[:20], b"version https://git-lfs.github.com/spec/v1"):
        engine.write_bytes(data)
        with pytest.raises(InputError, match="not a TensorRT engine"):
            read_header(engine)
