"""Made-up reports for the renderings to show."""

from pathlib import Path

import numpy as np

from orchestrator.accuracy.compare import compare
from orchestrator.accuracy.gate import accuracy_checks, limit_checks
from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Audit, Latency, LayerTime, NodeAudit, OverrideAudit
from orchestrator.core.report import (
    Artifacts,
    Candidate,
    Diagnosis,
    NodeError,
    PlanGroup,
    PlanSummary,
    Report,
    StageRecord,
    TensorRange,
    Toolchain,
    UsedRewrite,
)
from orchestrator.core.tensors import Interface, TensorSpec
from orchestrator.recipe.acceptance import Acceptance

HOSTILE = "<script>alert(1)</script> a|b `c` *d* _e_ [f](g) [/red] &amp; \\ \"' ]]> :smile:"
BARE_ERROR = Report(name="bare", verdict="error", evidence="none", exit_code=2)


def measured(name, noise):
    rows, columns = np.mgrid[-1:1:48j, -1:1:64j]
    flow = np.stack([columns, rows])[None] * 10
    candidate = flow + np.random.default_rng(0).normal(size=flow.shape) * noise
    comparison = compare([{name: flow}], [{name: candidate}], [], [f"{name}.npz"], {}, Path())
    acceptance = Acceptance(outputs={name: {"mean_abs": 0.02, "p99_abs": 0.15}}, max_latency_ms=8)
    latency = Latency(median=5.0, p95=5.1, p99=5.2, iterations=50, method="CUDA events")
    checks = accuracy_checks(acceptance.outputs, comparison) + limit_checks(acceptance, latency, None, None, None)
    missed = any(check.status == "missed" for check in checks)
    return {
        "verdict": "fail" if missed else "pass",
        "exit_code": int(missed),
        "checks": checks,
        "outputs": {name: comparison.outputs[name].metrics},
        "output_details": comparison.outputs,
        "latency_ms": latency,
    }


def example(text="flow", noise=0.01, nodes=("/attn/MatMul", "/attn/Div", "/head/Conv"), **changes):
    """A report with every part filled, and `text` wherever a user's own words may appear."""
    nodes = [*nodes, text]
    audits = [NodeAudit(node=node, wanted="fp32", status="honoured", seen=["fp32"]) for node in nodes[1:]]
    results = measured(text, noise)
    fields = {
        "name": text,
        "recipe": f"{text}.yaml",
        "evidence": "engine",
        "samples": 1,
        "stages": [StageRecord(name="build", status="ran", seconds=1.5)],
        "artifacts": Artifacts(folder="artifacts/somewhere", engine="artifacts/somewhere/model.engine"),
        "fp32_latency_ms": Latency(median=9.0),
        "engine_bytes": 3 << 20,
        "findings": [
            Finding(code="overflow", message=text, nodes=nodes, fix=text, tensor=text, value=2e5, limit=65504)
        ],
        "toolchain": Toolchain(runtime="tensorrt", runtime_version="10.3", gpu="Some GPU", libraries={"onnx": text}),
        "interface": Interface(inputs=[], outputs=[TensorSpec(name=text, dtype="float32", shape=[text, 2])]),
        "plan": PlanSummary(
            mode="strongly-typed",
            default="fp16",
            lowering="typed-graph",
            nodes={"fp16": 90, "fp32": len(nodes)},
            heavy_nodes={"fp16": 9, "fp32": 1},
            rewrites={text: UsedRewrite(sites=nodes[:2], gain=1.125, approximates=True)},
            speedup=1.254,
            groups=[
                PlanGroup(precision="fp32", reason="leaves the range", nodes=nodes[:2]),
                PlanGroup(precision="fp32", reason=f"rule {text}", nodes=nodes[2:]),
            ],
        ),
        "audit": Audit(overrides=[OverrideAudit(rule=text, status="honoured", nodes=audits)]),
        "ranges": [TensorRange(node=node, max_abs=i * 9.0 or None, precision="fp16") for i, node in enumerate(nodes)],
        "candidates": [
            Candidate(label=text, evidence="engine", raised_nodes=0, error_ratio=None, passed=False),
            Candidate(label=text, evidence="engine", raised_nodes=4, error_ratio=0, passed=True, latency_ms=5),
        ],
        "diagnosis": Diagnosis(
            best_case={text: {"max_abs": 0.0}},
            best_case_evidence="emulation",
            worst_case={text: {"max_abs": None}},
            nodes=[NodeError(node=node, op="MatMul", relative_error=0.1, blame=0.25) for node in nodes],
            overrides=f"overrides:\n  - {{name: {nodes[0]}, precision: fp32}}\n# ``` {text}\n",
        ),
        "slowest_layers": [LayerTime(name=text, ms=0.5, nodes=nodes)],
        "hashes": {"model": "ab" * 32},
    }
    return Report(**fields | results | changes)
