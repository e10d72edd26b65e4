"""Exports, and the way back through `validate --outputs`. Of the other tools, only trtexec is a mock."""

import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import tritonclient
from google.protobuf import text_format

from orchestrator.core.tensors import Interface, Profile, Span
from orchestrator.graph.quantise.scales import read_calibration_cache
from orchestrator.interop.bindings import Bindings, bindings_of
from orchestrator.interop.triton import config_text
from orchestrator.interop.trtexec_flags import pin_flags
from tests.e2e.project import Project, finding, outcome, softplus, stand_in_gpu, two_layers
from tests.engine.support import batches, model, noise
from tests.samples.support import specs

pytest_plugins = ["tests.e2e.commands"]

MOCK = Path(__file__).with_name("mock_trtexec.py")
# By path, since importing its package needs gRPC, which the schema does not.
schema = SimpleNamespace(**runpy.run_path(str(Path(tritonclient.__file__).with_name("grpc") / "model_config_pb2.py")))
XAVIER = {"gpu": "xavier-nx"}


def on_device(bundle, version, **settings):
    """Returns the flags that the engine was built with."""
    program = bundle.parent / "trtexec"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(MOCK)])} "$@"\n')
    program.chmod(0o755)
    env = os.environ | {"TRTEXEC": "./trtexec", "MOCK_VERSION": version}
    env |= {f"MOCK_{name.upper()}": value for name, value in settings.items()}
    done = subprocess.run(["sh", bundle / "run.sh"], env=env, capture_output=True, text=True, check=False)
    engines = sorted(bundle.glob("*.engine"))
    return json.loads(engines[0].read_text()) if done.returncode == 0 else done.stderr


def judged(cli, export):
    """By the command that the export printed."""
    return json.loads(cli(*shlex.split(export.out.partition("Then, here: trt-recipe")[2]), "--json").out)


def test_a_bundle_for_xavier_carries_the_locked_plan(tmp_path, cli):
    project = Project(tmp_path, softplus(), target=XAVIER, precision={"auto": True}, builder={"workspace": "2GiB"})
    assert project.run()["exit_code"] == 0
    before = (project.results / "report.json").read_bytes()
    done = cli("export", "bundle", "tiny.yaml", "--tensorrt", "8.5", "--locked", "-o", "my bundle")
    assert done.code == 0 and (project.results / "report.json").read_bytes() == before
    flags = on_device(tmp_path / "my bundle", "8.5")
    assert {"fp16", "buildOnly"} <= flags.keys() and flags["precisionConstraints"] == "obey"
    assert "node_big:fp32" in flags["layerPrecisions"] and flags["layerOutputTypes"] == flags["layerPrecisions"]
    assert flags["memPoolSize"] == "workspace:2048"
    assert outcome(judged(cli, done)) == ("pass", "engine", 0)
    first, second = sorted((tmp_path / "my bundle/outputs").glob("*.json"))
    second.write_bytes(first.read_bytes())
    assert outcome(judged(cli, done)) == ("fail", "imported", 1)
    assert "Unknown option" in on_device(tmp_path / "my bundle", "11")
    assert outcome(judged(cli, done))[0] == "error"  # The failed script left no earlier outputs.


@pytest.mark.parametrize(("version", "flag"), [("8.5", "fp16"), ("10.3", "stronglyTyped"), ("11", "skipInference")])
def test_dynamic_integer_and_shape_inputs_with_odd_names(tmp_path, cli, version, flag):
    text = """(int64[n] ids, int64[2] size) => (float[a,b] y) {
        rows = Gather(table, ids)  bent = Tanh(rows)  twice = Add(bent, bent)  y = Reshape(twice, size) }"""
    made, name = model(text, table=noise(9, 4)), "in:0 $(touch hit) /"
    made.graph.input[0].name = made.graph.node[0].input[1] = name
    made.graph.node[1].name = "it's, `a` *"
    rules = {"overrides": [{"op": "Tanh", "precision": "fp32"}]}
    Project(tmp_path, made, calibration=None, precision=rules)
    for number, count in ((2, 3), (3, 6)):
        np.savez(f"validation/{number}.npz", **{name: np.arange(count), "size": np.array([2, 2 * count])})
    done = cli("export", "bundle", "tiny.yaml", "--tensorrt", version)
    flags = on_device(tmp_path / "tiny-bundle", version)
    assert flag in flags and ("layerPrecisions" in flags) == (version == "8.5")
    assert flags["maxShapes"] == f"'{name}':6,size:2x12" and not list(tmp_path.rglob("hit"))
    assert outcome(judged(cli, done)) == ("pass", "engine", 0)


def test_bindings_take_the_built_graphs_types_and_fixed_sizes():
    built = ir.from_proto(model("(float[4,n] x) => (float[4,n] y) { y = Neg(x) }"))
    stated = Interface(inputs=specs(x=["batch", "n"]), outputs=specs(y=["batch", "n"]))
    bound = bindings_of(built, stated, int64=True)
    assert [spec.shape for spec in (*bound.inputs, *bound.outputs)] == [[4, "n"], [4, "n"]]


def test_pins_skip_what_holds_no_floats_and_fit_a_command_line():
    text = "(float[4] x) => (int64[1] at, int32[1] y) { top, at = TopK(x, k)  y = Cast<to=6>(top) }"
    made = ir.from_proto(onnx.shape_inference.infer_shapes(model(text, k=np.array([1]))))
    made.graph[0].name = "n" * 140_000
    flags = pin_flags(made, {node.name: "fp32" for node in made.graph}, (8, 5))
    assert flags == ["--precisionConstraints=obey", f"--layerPrecisions={made.graph[0].name}:fp32"]
    assert len(flags[1]) < 100


@pytest.mark.parametrize(("release", "strictness"), [((8, 5), "prefer"), ((8, 6), "obey")])
def test_8_5_is_not_told_to_obey_pins_in_a_quantised_network(release, strictness):
    text = """(float[2,2] x) => (float[2,2] y) { q = QuantizeLinear(x, scale, zero)
        d = DequantizeLinear(q, scale, zero)  square = MatMul(d, d)  y = Exp(square) }"""
    made = ir.from_proto(onnx.shape_inference.infer_shapes(model(text, scale=np.float32(0.1), zero=np.int8(0))))
    assert pin_flags(made, {"node_y": "fp32"}, release)[0] == f"--precisionConstraints={strictness}"


def test_polygraphy_runs_the_export_and_its_results_are_judged(tmp_path, cli):
    Project(tmp_path, target={"gpu": "orin"})
    done = cli("export", "polygraphy", "tiny.yaml")
    words = ["run", "model.onnx", "--onnxrt", "--load-inputs", "inputs.json", "--load-outputs", "outputs.json"]
    script = "import sys; from polygraphy.tools._main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, *words, "--atol", "0.02", "--save-outputs", "results.json"]
    ran = subprocess.run(command, cwd="tiny-polygraphy", capture_output=True, text=True, check=False)
    assert ran.returncode == 0 and "2/2 iterations" in ran.stdout, ran.stdout + ran.stderr
    report = judged(cli, done)
    assert outcome(report) == ("pass", "imported", 0) and report["outputs"]["y"]["max_abs"] > 0


def test_a_calibration_cache_holds_the_samples_range_and_is_read_back(tmp_path, cli):
    project = Project(tmp_path, target=XAVIER, precision={"default": "int8"}, calibration={"samples": "calibration"})
    assert cli("export", "calibration-cache", "tiny.yaml", "-o", ".", "--set", "calibration.method=minmax").code == 0
    assert Path("calibration.cache").read_text().startswith("TRT-8502-MinMaxCalibration\n")
    peak = max(abs(np.load(path)["x"]).max() for path in tmp_path.glob("calibration/*"))
    assert read_calibration_cache(Path("calibration.cache"))["x"] == pytest.approx(peak)
    found = finding(project.run("calibration.cache=calibration.cache", goal="build"), "calibration-cache")
    assert found["value"] == found["limit"] > 0


def test_triton_gets_the_accepted_engine_in_the_engines_types(tmp_path):
    shapes = {"path": "model.onnx", "shapes": {"x": {"min": [1, 64], "opt": [4, 64], "max": [8, 64]}}}
    project = Project(tmp_path, two_layers("n"), model=shapes, precision={"io": "fp16"})
    done = project.command("export", "triton", "tiny.yaml", "-o", "repository", env=stand_in_gpu("10.3"))
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "repository/tiny"
    config = text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())
    assert (config.name, config.platform, config.max_batch_size) == ("tiny", "tensorrt_plan", 8)
    assert (config.input[0].data_type, config.input[0].dims, config.output[0].name) == (schema.TYPE_FP16, [64], "y")
    assert (folder / "1/model.plan").read_bytes() == (project.results / "model.engine").read_bytes()
    assert json.loads((folder / "1/report.json").read_text())["verdict"] == "pass"


@pytest.mark.parametrize(
    ("output", "profiles", "batch", "dims"),
    [
        (["n"], [batches(1, 2, 4), batches(5, 6, 8)], 8, [1]),
        (["n", "k"], [batches(1, 2, 4), batches(6, 6, 8)], 0, [-1, -1]),
        (["n", "n"], [batches(1, 2, 4)], 0, [-1, -1]),
        ([3], [Profile(shapes={"x": Span(min=[1, 64], opt=[1, 64], max=[4, 64])})], 0, [3]),
    ],
)
def test_triton_batches_only_where_that_is_safe(output, profiles, batch, dims):
    name = 'é "y"\\\n'
    text = config_text("m", Bindings(specs(x=["n", 64]), specs(**{name: output}), set()), profiles)
    config = text_format.Parse(text, schema.ModelConfig())
    assert (config.max_batch_size, config.output[0].dims, config.output[0].name) == (batch, dims, name)
    assert config.output[0].HasField("reshape") == (output == ["n"])
    assert [list(group.profile) for group in config.instance_group] == [["0", "1"]] * (len(profiles) - 1)


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["triton", "--set", "acceptance.outputs.y.max_abs=0"], 1, "no accepted engine"),
        (["triton"], 2, "build was skipped"),
        (["bundle", "--set", "precision.overrides=[{name: '*', precision: fp32}]"], 1, "leaves no node"),
        (["bundle", "--tensorrt", "1.4"], 2, "TensorRT-RTX needs no export"),
        (["bundle", "--tensorrt", "10.3"], 2, "does not run on"),
        (["bundle", "--set", "builder.optimization_level=5"], 2, "needs TensorRT 8.6"),
        (["bundle", "--set", "matrix.variants=[fp16, fp32]"], 2, "one row"),
        (["bundle", "-o", ".", "--force"], 2, "the recipe's own model"),
        (["bundle", "-o", "taken"], 2, "already exists"),
        (["bundle", "-o", "tiny.yaml"], 2, "cannot write here"),
        (["calibration-cache", "--tensorrt", "11"], 2, "no calibrators"),
    ],
)
def test_a_refused_export_changes_nothing(tmp_path, cli, words, code, cause):
    Project(tmp_path, target=XAVIER)
    Path("taken").mkdir()
    Path("taken/run.sh").write_text("mine")

    def files():
        paths = (path for path in tmp_path.rglob("*") if path.relative_to(tmp_path).parts[0] != "artifacts")
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before, done = files(), cli("export", words[0], "tiny.yaml", *words[1:])
    assert (done.code, files()) == (code, before) and cause in done.err
