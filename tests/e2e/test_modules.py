"""Module paths of both PyTorch exporters: as a selector, in findings and in advice."""

import numpy as np
import onnx_ir as ir
import pytest
import yaml

from orchestrator.graph.modules import with_modules
from orchestrator.graph.outline import NodeInfo, few_modules, in_module
from tests.e2e.project import Project, finding
from tests.engine.support import model, noise

STACK = 'File "/home/me/net.py", line 12, in forward\n  x\n  File "/v/site-packages/torch/nn/a.py", line 9, in forward'


def layers(exporter):
    """Three layers, whose `norm` overflows FP16."""
    text = " ".join(
        f"a{n} = MatMul(x{n}, w)  b{n} = Mul(a{n}, big)  c{n} = Mul(b{n}, b{n})  d{n} = Sqrt(c{n})"
        f"  x{n + 1} = Div(d{n}, big)"
        for n in range(3)
    )
    text = f"(float[4,64] x) => (float[4,64] y) {{ {text.replace('x0', 'x').replace('x3', 'y')} }}"
    made = model(text, w=noise(64, 64) / 2, big=np.float32(3000))
    for number, node in enumerate(made.graph.node):
        layer, part = f"layers.{number // 5}", "norm" if number % 5 else "proj"
        if exporter == "older":
            node.name = f"/encoder/{layer}/{part}/{node.op_type}_{number % 5}"
        else:
            node.name = f"node_{node.op_type}_{number}"
            scopes = ["", "encoder", f"encoder.{layer}", f"encoder.{layer}.{part}", node.name]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
            node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=STACK)
    return made


@pytest.mark.parametrize("exporter", ["older", "current"])
def test_advice_names_modules_and_passes_when_pasted(tmp_path, exporter):
    project = Project(tmp_path, layers(exporter), target={"gpu": "orin"})
    report = project.run(goal="diagnose")
    cause = finding(report, "overflow")
    assert cause["modules"] == ["encoder.layers.0.norm"] and "encoder.layers.0.norm" in cause["fix"]
    assert cause["source"] == ("net.py:12" if exporter == "current" else None)
    advice = yaml.safe_load(report["diagnosis"]["overrides"])
    assert advice == {"overrides": [{"module": "encoder.layers.*.norm", "precision": "fp32"}]}
    project.edit(precision=advice)
    report = project.run()
    assert report["exit_code"] == 0 and report["plan"]["heavy_nodes"] == {"fp16": 3}
    project.edit(precision={"overrides": [{"module": "layers.1", "precision": "fp32"}]})
    assert "encoder.layers.1" in finding(project.run(), "unmatched-override")["fix"]


def test_diagnose_never_advises_running_itself(tmp_path):
    project = Project(tmp_path, layers("older"), target={"gpu": "orin"}, precision={"io": "fp16"})
    report = project.run("acceptance.outputs.y.max_abs=1e-9", goal="diagnose")
    assert "an estimate" in report["diagnosis"]["overrides"] and "trt-recipe diagnose" not in str(report)


def test_the_older_exporters_names_become_paths():
    paths = {
        "/layer1/layer1.0/relu/Relu": "layer1.0.relu",
        "/layer1/layer1.0/relu_1/Relu": "layer1.0.relu",
        "/layer1/layer1.0/down/down.0/Conv": "layer1.0.down.0",
        "/h.0/ln_1/Add": "h.0.ln_1",
        "/Add": None,
        "Add_7": None,
    }
    infos = with_modules([NodeInfo(name=name, op="Add") for name in paths], [ir.node("Add", []) for _ in paths])
    assert {info.name: info.module for info in infos} == paths


def test_a_path_covers_its_children_and_not_its_namesakes():
    assert [in_module(each, "layers.1") for each in ("layers.1", "layers.1.norm", "layers.10", None)] == [1, 1, 0, 0]


def test_many_modules_are_told_as_few():
    assert few_modules(["a.b", "a", "c"]) == ["a", "c"]
    assert few_modules([f"h.{n}.{part}" for n in range(9) for part in ("ln", "act")]) == ["h.*.ln", "h.*.act"]
    assert few_modules([f"h.0.{part}" for part in "abcdef"]) == ["h.0"]
