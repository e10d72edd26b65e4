"""A Jetson's DLA, and the other things that weak typing needs. TensorRT is a stand-in, and trtexec a mock."""

import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

from tests.e2e.project import Project, finding, outcome, softplus, stand_in_gpu
from tests.e2e.test_bundle_proof import BUNDLE, round_trip
from tests.e2e.test_export import XAVIER, judged, schema
from tests.engine.support import calls, model, noise

pytest_plugins = ["tests.e2e.commands"]

DLA, LOOSE = {"dla": {"core": 1}}, {"outputs": {"y": {"max_abs": 1}}}


def pins_in(tmp_path, cli, *words):
    assert cli("export", "bundle", "tiny.yaml", "--force", *words).code == 0
    script = (BUNDLE / "run.sh").read_text()
    given = script.partition("--layerPrecisions=")[2].partition(" ")[0]
    return dict(pin.split(":") for pin in given.split(",") if pin), script


def test_int8_comes_from_a_cache_that_covers_every_tensor(tmp_path, cli):
    precision = {"default": "int8", "unquantised": "fp32"}
    calibration = {"samples": "calibration", "method": "minmax"}
    sections = {"builder": DLA, "precision": precision, "calibration": calibration, "acceptance": LOOSE}
    Project(tmp_path, target={"gpu": "agx-orin"}, **sections)
    done, flags = round_trip(cli, "10.3", gpu="Orin/8.7")
    assert {"int8", "fp16", "calib", "allowGPUFallback"} <= flags.keys() and flags["useDLACore"] == "1"
    assert not {"stronglyTyped", "layerPrecisions"} & flags.keys()
    assert [node.op_type for node in onnx.load(BUNDLE / "model.onnx").graph.node] == ["MatMul", "Relu", "MatMul"]
    first, *lines = (BUNDLE / "calibration.cache").read_text().splitlines()
    scales = {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in (line.split(": ") for line in lines)}
    hidden = np.concatenate([np.load(path)["x"] for path in Path("calibration").iterdir()]) @ noise(64, 64, seed=1)
    assert first == "TRT-100300-EntropyCalibration2" and scales.keys() == {"x", "hidden", "active", "y"}
    assert scales["hidden"] * 127 == pytest.approx(abs(hidden).max(), rel=1e-4)
    report = judged(cli, done)
    assert outcome(report) == ("pass", "engine", 0) and finding(report, "dla-share")["value"] == 1


def test_an_fp32_node_falls_back_and_is_named(tmp_path, cli):
    rules = {"overrides": [{"name": "node_big", "precision": "fp32"}]}
    Project(tmp_path, softplus(), target=XAVIER, builder=DLA, precision=rules)
    done, flags = round_trip(cli)
    assert flags["precisionConstraints"] == "prefer"
    share = finding(judged(cli, done), "dla-share")
    assert (share["nodes"], share["value"], share["severity"]) == (["node_big"], 0.8, "info")


@pytest.mark.parametrize(("version", "capability", "number"), [("8.5", "7.2", 8500), ("10.3", "8.7", 100300)])
def test_the_builder_gets_the_same_cache(tmp_path, version, capability, number):
    project = Project(tmp_path, builder=DLA, precision={"default": "int8"}, acceptance=LOOSE)
    env = stand_in_gpu(version, capability=capability, record=tmp_path / "calls.jsonl")
    report = project.report(command="validate", env=env)
    assert outcome(report) == ("pass", "engine", 0) and finding(report, "dla-share")
    assert ("STRONGLY_TYPED",) not in calls(tmp_path, "create_network")[1:]  # The first tries the GPU.
    assert {("FP16",), ("INT8",), ("GPU_FALLBACK",)} <= set(calls(tmp_path, "set_flag"))
    [(cache,)] = calls(tmp_path, "calibration")  # The FP16 engine that it is compared with has none.
    assert cache.startswith(f"TRT-{number}-EntropyCalibration2\nx: ") and cache.count("\n") == 5


@pytest.mark.parametrize(
    "settings",
    [
        ["precision.mode=fp32"],
        ["precision.default=bf16"],
        ["builder.dla.gpu_fallback=false", "precision.overrides=[{op: Relu, precision: fp32}]"],
    ],
)
def test_types_that_a_dla_lacks_are_refused(tmp_path, settings):
    report = Project(tmp_path, target={"gpu": "agx-orin"}, builder=DLA).run(*settings)
    assert report["exit_code"] == 2 and "DLA" in finding(report, "unsupported-precision")["message"]


def test_a_narrower_flag_frees_no_fp32_node(tmp_path, cli):
    project = Project(tmp_path, softplus(), target=XAVIER, precision={"default": "int8", "unquantised": "fp32"})
    assert pins_in(tmp_path, cli)[0] == {}
    pins, script = pins_in(tmp_path, cli, "--set", "precision.overrides=[{op: Log, precision: fp16}]")
    assert pins == {"node_big": "fp32", "node_more": "fp32", "node_soft": "fp16"} and "--fp16" in script
    project.edit(precision={"mode": "fp32", "io": "fp16"})
    pins, script = pins_in(tmp_path, cli)
    assert list(pins.values()) == ["fp32"] * 5 and "--fp16" in script


def test_a_models_own_quantised_nodes_take_no_pin(tmp_path, cli):
    text = """(float[4,64] x) => (float[4,64] y) {
        q = QuantizeLinear(x, s, z)  dq = DequantizeLinear(q, s, z)
        wq = QuantizeLinear(w, s, z)  wdq = DequantizeLinear(wq, s, z)
        product = MatMul(dq, wdq)  y = Tanh(product) }"""
    project = Project(tmp_path, model(text, w=noise(64, 64), s=np.float32(0.01), z=np.int8(0)), target=XAVIER)
    assert pins_in(tmp_path, cli)[0] == {}
    env = stand_in_gpu("8.5", capability="7.2", record=tmp_path / "calls.jsonl")
    assert project.report(command="build", env=env)["exit_code"] == 0
    assert "node_product" not in dict(calls(tmp_path, "layer.precision"))


@pytest.mark.parametrize(
    ("mode", "opset", "settings"), [("linear", 20, []), ("cubic", 20, []), ("bicubic", 16, ["precision.default=bf16"])]
)
def test_gridsample_reaches_the_parser_under_its_old_modes(tmp_path, cli, mode, opset, settings):
    text = f'(float[1,2,4,4] x) => (float[1,2,3,3] y) {{ a = Tanh(x)  y = GridSample<mode="{mode}">(a, grid) }}'
    made = model(text, grid=noise(1, 3, 3, 2))
    made.opset_import[0].version = opset
    project = Project(tmp_path, made, shape=(1, 2, 4, 4), target={"gpu": "orin"})
    assert outcome(project.run(*settings)) == ("unverified", "emulation", 0)
    pins_in(tmp_path, cli, *(word for setting in settings for word in ("--set", setting)))
    [node] = [node for node in onnx.load(BUNDLE / "model.onnx").graph.node if node.op_type == "GridSample"]
    assert [each.s for each in node.attribute if each.name == "mode"] == ([] if mode == "linear" else [b"bicubic"])


def test_triton_is_told_of_the_dla_the_plugins_and_version_compatibility(tmp_path):
    plugin = np.random.mtrand.__file__  # Any shared library.
    project = Project(
        tmp_path, builder=DLA | {"plugins": [plugin], "version_compatible": True}, precision={"io": "fp16"}
    )
    done = project.command("export", "triton", "tiny.yaml", "-o", "r", env=stand_in_gpu("10.3", capability="8.7"))
    assert done.returncode == 0, done.stdout + done.stderr
    copy, said = f"r/tiny/plugins/0/{Path(plugin).name}", "".join(done.stdout.split())
    assert f"--backend-config=tensorrt,plugins={copy}" in said and (tmp_path / copy).exists()
    assert "--backend-config=tensorrt,version-compatible=true" in said
    config = text_format.Parse((tmp_path / "r/tiny/config.pbtxt").read_text(), schema.ModelConfig())
    assert [device.device_id for device in config.instance_group[0].secondary_devices] == [1]
