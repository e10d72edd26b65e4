"""Puts models through real engines of classic TensorRT, whose builds are slow. Needs a GPU, here or by `--executor`.

    python benchmarks/classic.py OUT [--executor WHERE] [--seconds N] [--rivals] FOLDER...

Each FOLDER holds `model.onnx` and `samples/*.npz`, and is run in one of three ways:

- with its own `*.yaml` recipes, such as those that `overflowing_transformer.py` writes;
- with a `case.json`, under `auto`, within that file's `max_abs` for each output and for its `shapes`;
- otherwise by `init` and then `run`.

`--rivals` also builds each model as it was exported: in FP32, with TensorRT's FP16 flag alone and, where its recipe has
overrides, with plain pins on their nodes.

It stops after N seconds and goes on from there the next time. OUT/results holds a file for each finished run, and
OUT/timings the timing caches. Those two are all that has to be kept, or carried to another machine with the same GPU.
`benchmarks/timings` has a cache to start from, for TensorRT 8.5.2.2 on an H100 80GB HBM3.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.core.errors import EngineError
from orchestrator.core.report import Report
from orchestrator.core.staging import write_whole
from orchestrator.engine.client import build_engine, run_engine
from orchestrator.engine.jobs import BuildJob, RunJob
from orchestrator.engine.launch import Launch
from orchestrator.engine.options import BuildOptions, RunOptions
from orchestrator.engine.regions import read_programs
from orchestrator.execution.executors.select import open_executor
from orchestrator.graph.emulation.kernels import prediction_graph
from orchestrator.graph.emulation.session import CannotRunError, Session, open_session
from orchestrator.graph.files import load_model
from orchestrator.samples.store import Tensors, read_folder, sample_path, write_tensors
from orchestrator.targets.lookup import traits_for

CASES_AT_ONCE = 4
"""So that the CPU works while the GPU does. One command runs all cases, which then share a loaded builder."""
KEPT_FILES = ("report.json", "build.log", "constraints.json")


class Campaign:
    def __init__(self, out: Path, executor: str, seconds: float, settings: Sequence[str]) -> None:
        self._settings = [f"--set={setting}" for setting in settings]
        self.executor, self._deadline = executor, time.monotonic() + seconds
        self.results, self.work, self._timings = out / "results", out / "work", out / "timings"
        self.memos = self.work / "cache" / "v1" / "memos"
        for folder in (self.results, self._timings, self.memos):
            folder.mkdir(parents=True, exist_ok=True)
        for kept in self._timings.iterdir():
            if not (self.memos / kept.name).exists():
                shutil.copyfile(kept, self.memos / kept.name)

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def has(self, name: str) -> bool:
        return (self.results / f"{name}.json").exists()

    def record(self, name: str, **facts: Any) -> None:
        (self.results / f"{name}.json").write_text(json.dumps(facts, indent=1) + "\n")
        print(name, json.dumps(facts), flush=True)

    def command(self, *words: object) -> None:
        environment = {**os.environ, "TRT_RECIPE_CACHE": str(self.work / "cache")}
        command = [sys.executable, "-m", "orchestrator", *map(str, words), "--artifacts", str(self.work / "artifacts")]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(command, env=environment, stdout=sys.stderr, timeout=self.seconds_left, check=False)
        self.keep_timings()

    def keep_timings(self) -> None:
        for cache in self.memos.glob("timings-*"):
            write_whole(self._timings / cache.name, cache.read_bytes())

    def run(self, recipes: dict[Path, Path]) -> None:
        """Each recipe comes with its model's folder."""
        if not (recipes := {recipe: folder for recipe, folder in recipes.items() if not self.has(recipe.stem)}):
            return
        started = time.monotonic()
        self.command("run", *recipes, "--executor", self.executor, "--jobs", CASES_AT_ONCE, *self._settings)
        seconds = round(time.monotonic() - started, 1) if len(recipes) == 1 else None
        for recipe, folder in recipes.items():
            artifacts = self.work / "artifacts" / recipe.stem
            if (artifacts / "report.json").exists():
                self.keep_evidence(artifacts, self.results / recipe.stem)
                self.record(recipe.stem, seconds=seconds, **summary(artifacts, folder))

    def keep_evidence(self, artifacts: Path, kept: Path) -> None:
        kept.mkdir(exist_ok=True)
        for name in (name for name in KEPT_FILES if (artifacts / name).exists()):
            shutil.copyfile(artifacts / name, kept / name)
        for engine in artifacts.glob("*.engine"):
            (kept / "regions.txt").write_text("".join(read_programs(engine)))


def samples_of(folder: Path) -> list[Tensors]:
    return [dict(np.load(path)) for path in sorted((folder / "samples").glob("*.npz"))]


def worst_error(found: Sequence[Tensors], wanted: Sequence[Tensors]) -> float | None:
    """The greatest `rel_l2` of any float output on any sample. None for NaN or infinity."""
    errors = [
        float(np.linalg.norm(got[name] - exact.astype(np.float64)) / (np.linalg.norm(exact) or 1))
        for got, expected in zip(found, wanted, strict=True)
        for name, exact in expected.items()
        if exact.dtype.kind == "f"
    ]
    return max(errors, default=0.0) if np.isfinite(errors).all() else None


def predicted_error(typed: Path, folder: Path, report: Report) -> float | None:
    """For the delivered plan. None where the repairs have changed the model's inputs or outputs."""
    toolchain, feeds = report.toolchain, samples_of(folder)
    traits = traits_for("tensorrt", toolchain.runtime_version, toolchain.gpu_capability)
    graph = prediction_graph(load_model(typed), traits.errors, tf32=traits.rounds_to_tf32(allowed=True))
    try:
        reference = Session(folder / "model.onnx", "the model")
        with open_session(graph, "the prediction") as session:
            return worst_error([session.run(feed) for feed in feeds], [reference.run(feed) for feed in feeds])
    except (CannotRunError, KeyError, ValueError):
        return None


def summary(artifacts: Path, folder: Path) -> dict[str, Any]:
    report = Report.load(artifacts / "report.json")
    passed = report.verdict == "pass"
    return {
        "verdict": report.verdict,
        "exit_code": report.exit_code,
        "findings": [finding.code for finding in report.findings if finding.severity != "info"],
        "error": next((finding.message for finding in report.findings if finding.severity == "error"), None),
        "rel_l2": max((metrics.get("rel_l2") or 0 for metrics in report.outputs.values()), default=None),
        "predicted_rel_l2": predicted_error(artifacts / "model.onnx", folder, report) if passed else None,
        "ms": report.latency_ms.median,
        "overrides": [override.status for override in report.audit.overrides] if report.audit else [],
        "kernel_share": report.audit.kernel_share if report.audit else {},
        "engines": sum(candidate.evidence == "engine" for candidate in report.candidates),
        "stage_seconds": {stage.name: stage.seconds for stage in report.stages if stage.seconds >= 1},
    }


def case_recipe(campaign: Campaign, folder: Path) -> Path:
    facts = json.loads((folder / "case.json").read_text())
    recipe = {
        "version": 1,
        "model": {"path": str(folder / "model.onnx"), **({"shapes": facts["shapes"]} if "shapes" in facts else {})},
        "precision": {"auto": True},
        "calibration": {"samples": str(folder / "samples")},
        "acceptance": {"outputs": {name: {"max_abs": limit} for name, limit in facts["max_abs"].items()}},
    }
    path = campaign.work / f"{folder.name}.yaml"
    path.write_text(json.dumps(recipe))
    return path


def plain_pins(campaign: Campaign, recipe: Path) -> dict[str, dict[str, Any]]:
    """The rival that pins the nodes of this recipe's overrides, if it has any."""
    report = campaign.results / recipe.stem / "report.json"
    audit = Report.load(report).audit if report.exists() else None
    pins = {node.node: node.wanted for rule in (audit.overrides if audit else ()) for node in rule.nodes}
    return {"plain-pins": {"allowed": ["fp16"], "pins": pins}} if pins else {}


def build_rivals(campaign: Campaign, folder: Path, rivals: dict[str, dict[str, Any]]) -> None:
    """Each rival comes with its options for the builder."""
    if campaign.seconds_left:
        with closing(open_executor(campaign.executor, campaign.memos)) as executor:
            _build_rivals(campaign, folder, rivals, executor.launcher(executor.hosts()[0]))


def _build_rivals(campaign: Campaign, folder: Path, rivals: dict[str, dict[str, Any]], launch: Launch) -> None:
    feeds, inputs = samples_of(folder), campaign.work / f"{folder.name}-samples"
    for number, feed in enumerate(feeds):
        write_tensors(sample_path(inputs, number), feed)
    wanted = list(map(Session(folder / "model.onnx", "the model").run, feeds))
    for rival, options in rivals.items():
        name = f"{folder.name}-{rival}"
        if campaign.has(name) or not campaign.seconds_left:
            continue
        out = campaign.work / name
        shutil.rmtree(out, ignore_errors=True)
        started, cache = time.monotonic(), next(campaign.memos.glob("timings-*"), None)
        settings = BuildOptions(runtime="tensorrt", typing="weak", **options)
        job = BuildJob(onnx=folder / "model.onnx", folder=out, options=settings, timing_cache=cache, cache_fits=True)
        try:
            built = build_engine(job.model_copy(update={"timeout": campaign.seconds_left}), launch=launch)
            seconds, engine, how = time.monotonic() - started, out / "model.engine", RunOptions(runtime="tensorrt")
            order = RunJob(engine=engine, options=how, feeds={inputs: out / "outputs"}, log=out / "run.log")
            latency = run_engine(order, launch=launch).latency
        except EngineError as error:
            if error.code != "timeout":
                campaign.record(name, error=error.message)
            continue
        finally:
            campaign.keep_timings()
        campaign.keep_evidence(out, campaign.results / name)
        error_seen = worst_error(list(read_folder(out / "outputs")), wanted)
        codes = [finding.code for finding in built.findings]
        campaign.record(
            name, rel_l2=error_seen, ms=latency and latency.median, findings=codes, seconds=round(seconds, 1)
        )


def run_model(campaign: Campaign, folder: Path, *, rivals: bool) -> None:
    if not (recipes := [path for path in sorted(folder.glob("*.yaml")) if not path.name.endswith(".lock.yaml")]):
        recipes = [campaign.work / f"{folder.name}.yaml"]
        if not (recipes[0].exists() or campaign.has(folder.name)):
            campaign.command("init", folder / "model.onnx", "--samples", folder / "samples", "-o", recipes[0])
    if rivals:
        build_rivals(campaign, folder, {"fp16-flag": {"allowed": ["fp16"]}})
    for recipe in recipes:
        campaign.run({recipe: folder})
    if rivals:
        build_rivals(campaign, folder, {**plain_pins(campaign, recipes[0]), "fp32": {}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--executor", default="local")
    parser.add_argument("--seconds", type=float, default=86400)
    parser.add_argument("--rivals", action="store_true")
    parser.add_argument("--set", action="append", default=[], help="passed on to `run`")
    arguments = parser.parse_args()
    campaign = Campaign(arguments.out.resolve(), arguments.executor, arguments.seconds, arguments.set)
    folders = [folder.resolve() for folder in arguments.folders]
    cases = [folder for folder in folders if (folder / "case.json").exists()]
    for folder in (folder for folder in folders if folder not in cases):
        run_model(campaign, folder, rivals=arguments.rivals)
    campaign.run({case_recipe(campaign, folder): folder for folder in cases})


if __name__ == "__main__":
    main()
