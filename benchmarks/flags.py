"""trt-recipe's engines against those of classic TensorRT's own flags. Needs a GPU, and resumes where it stopped.

Each MODEL_DIR holds `model.onnx`, of fixed shapes, and `samples/*.npz`, which both calibrate and judge. The flag's
engine is built from that file as it is, so for TensorRT 8.5 export at opset 16 or below, without LayerNormalization.

- fp16: against --fp16. trt-recipe may err 1.25 times as much as that engine, in `rel_l2`.
- int8: against --best. It may err as much as that engine.
- gated: against --fp16. It runs MODEL_DIR/recipe.yaml, such as INT8 with a labelled gate on held-out samples.

The flag's engines come from `flags_build.py`, with the same tactic sources and timing cache as ours. Once for each
WORK_DIR, the first model's is built again without that cache: a gain within the difference of the two is none. Times
are taken in turns.

WORK_DIR keeps the timing cache, the engines, trt-recipe's cache and every finished row. They hold for one kind of GPU
and one TensorRT. Delete a `row.json` to measure that row again with changed code; the flag's engine is kept.
"""

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from orchestrator.core.errors import EngineError
from orchestrator.core.locks import wait_for_lock
from orchestrator.engine.client import run_engine, time_engines
from orchestrator.engine.jobs import RunJob, TimeJob
from orchestrator.engine.launch import Launch
from orchestrator.engine.options import RunOptions
from orchestrator.execution.executors.select import open_executor
from orchestrator.samples.store import read_folder, sample_path, write_tensors

SLACK = {"fp16": 1.25, "int8": 1.0}
WITHOUT_FLAG = 0.01
"""The limit where the flag's engine gives NaN or infinity."""
RUNTIME = "tensorrt"

Row = dict[str, Any]


class Subject:
    """One model in one contest. Each method does nothing that an earlier run has finished."""

    def __init__(self, folder: Path, contest: str, args: argparse.Namespace, launch: Launch) -> None:
        self.folder, self.contest, self.args, self.launch = folder.absolute(), contest, args, launch
        self.work: Path = args.work / f"{folder.name}-{contest}"
        self.timing_cache: Path = args.work / "timing.cache"
        for number, sample in enumerate(read_folder(self.folder / "samples")):
            write_tensors(sample_path(self.work / "in", number), sample)

    def spread(self) -> Row:
        first, second = self.times([self.flag_engine("flag", self.timing_cache), self.flag_engine("again", None)])
        return {"model": self.folder.name, "ms": [first, second], "spread": abs(math.log(first / second))}

    def row(self) -> Row:
        flag = self.flag_engine("flag", self.timing_cache)
        row: Row = {"model": self.folder.name, "flag_error": self.error(flag, "flag")}
        report = self.search(row["flag_error"])
        row["verdict"] = report["verdict"]
        if report["verdict"] != "pass":
            return row
        ours, plan = Path(report["artifacts"]["engine"]), report["plan"]
        row["error"] = self.error(ours, "ours")
        row["flag_ms"], row["ms"] = self.times([flag, ours])
        chosen = [f"{count} {precision}" for precision, count in plan["heavy_nodes"].items()]
        if (quantisation := plan["quantisation"]) and quantisation["mode"] != "none":
            chosen.append(quantisation["placement"] if quantisation["mode"] == "explicit" else "implicit")
        row["plan"] = ", ".join([*chosen, *plan["rewrites"]])
        return row

    def flag_engine(self, name: str, timing_cache: Path | None) -> Path:
        engine = self.work / f"{name}.engine"
        if engine.exists():
            return engine
        command = [*shlex.split(self.args.python), Path(__file__).absolute().with_name("flags_build.py")]
        command += [self.folder / "model.onnx", engine]
        if self.contest == "int8":
            command += ["--calibrate", self.work / "in"]
        if timing_cache:
            command += ["--timing-cache", timing_cache]
        if self.args.tactic_sources is not None:
            command += ["--tactic-sources", *self.args.tactic_sources]
        if self.run(command, f"{name}.log"):
            raise EngineError(f"The flag's engine was not built. See {self.work / name}.log.")
        return engine

    def search(self, flag_error: float) -> Any:
        """trt-recipe's report."""
        recipe = self.folder / "recipe.yaml" if self.contest == "gated" else self.write_recipe(flag_error)
        settings = {"target.runtime": RUNTIME, "builder.timing_cache": str(self.timing_cache)}
        if self.args.tactic_sources is not None:
            settings["builder.tactic_sources"] = self.args.tactic_sources
        if self.args.max_builds:
            settings["precision.budget.max_builds"] = self.args.max_builds
        command = [sys.executable, "-m", "orchestrator", "run", recipe, "--executor", self.args.executor]
        command += ["--artifacts", self.work / "artifacts"]
        for key, value in settings.items():  # With --set, no lock file is written that would spare the next search.
            command += ["--set", f"{key}={json.dumps(value)}"]
        if self.run(command, "ours.log") not in (0, 1):
            raise EngineError(f"trt-recipe reached no verdict. See {self.work / 'ours.log'}.")
        [report] = (self.work / "artifacts").glob("*/report.json")
        return json.loads(report.read_text())

    def write_recipe(self, flag_error: float) -> Path:
        limit = SLACK[self.contest] * flag_error if math.isfinite(flag_error) else WITHOUT_FLAG
        recipe = {
            "version": 1,
            "model": {"path": str(self.folder / "model.onnx")},
            "precision": {"auto": True, "default": self.contest},
            "calibration": {"samples": str(self.folder / "samples")},
            "acceptance": {"outputs": {"*": {"rel_l2": limit}}},
        }
        path = self.work / "ours.yaml"
        path.write_text(json.dumps(recipe, indent=1))
        return path

    def error(self, engine: Path, name: str) -> float:
        """The worst `rel_l2` over the samples and outputs. The engine's kernels and their times are kept too."""
        outputs, options = self.work / f"{name}-out", RunOptions(runtime=RUNTIME, quick=True)
        job = RunJob(engine=engine, options=options, feeds={self.work / "in": outputs}, log=self.work / "run.log")
        run_engine(job, launch=self.launch).save(self.work / f"{name}-kernels.json")
        session = onnxruntime.InferenceSession(self.folder / "model.onnx")
        names, errors = [output.name for output in session.get_outputs()], []
        for sample, actual in zip(read_folder(self.work / "in"), read_folder(outputs), strict=True):
            for output, wanted in zip(names, session.run(names, sample), strict=True):
                exact = wanted.astype(np.float64)
                errors.append(np.linalg.norm(actual[output] - exact) / np.linalg.norm(exact))
        return float(np.max(errors))

    def times(self, engines: list[Path]) -> list[float]:
        job = TimeJob(
            engines=engines,
            runtime_caches=[None] * len(engines),
            options=RunOptions(runtime=RUNTIME),
            samples=self.work / "in",
            log=self.work / "time.log",
        )
        return [timing.ms for timing in time_engines(job, launch=self.launch)]

    def run(self, command: Sequence[object], log: str) -> int:
        variables = os.environ | {"TRT_RECIPE_CACHE": str(self.args.work / "cache")}
        with (self.work / log).open("w") as sink:
            return subprocess.call(list(map(str, command)), stdout=sink, stderr=subprocess.STDOUT, env=variables)


def remembered(path: Path, measure: Callable[[], Row]) -> Row | None:
    """What an earlier run stored there, or else a new measurement. A failure is shown, and tried again next time."""
    if not path.exists():
        try:
            path.write_text(json.dumps(measure(), indent=1))
        except EngineError as error:
            print(f"{path.parent.name}: {error.message}", file=sys.stderr)
            return None
        print(f"{path.parent.name}: {' '.join(path.read_text().split())}", file=sys.stderr, flush=True)
    return dict(json.loads(path.read_text()))


def show(contest: str, rows: list[Row], models: int, spread: Row | None) -> None:
    print(f"\n{contest}")
    if spread:
        print(f"Two builds of {spread['model']} differ by {math.expm1(spread['spread']):.1%}.")
    print("| Model | Flag, ms | Ours, ms | Gain | Flag's error | Ours | Plan |\n" + "|---" * 7 + "|")
    gains = []
    for row in rows:
        if "ms" not in row:
            print(f"| {row['model']} | | | | {row['flag_error']:.2g} | | {row['verdict']} |")
            continue
        gains.append(gain := row["flag_ms"] / row["ms"])
        level = " (level)" if spread and abs(math.log(gain)) <= spread["spread"] else ""
        times = f"{row['flag_ms']:.3f} | {row['ms']:.3f} | {gain:.3f}{level}"
        print(f"| {row['model']} | {times} | {row['flag_error']:.2g} | {row['error']:.2g} | {row['plan']} |")
    if gains:
        middle = f"Geometric mean {statistics.geometric_mean(gains):.3f}, median {statistics.median(gains):.3f}"
        print(f"{middle}, least {min(gains):.3f}, over {len(gains)} of {models} models.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contest", choices=["fp16", "int8", "gated"])
    parser.add_argument("work", type=lambda text: Path(text).absolute(), metavar="WORK_DIR")
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL_DIR")
    parser.add_argument("--executor", default="local", help="how trt-recipe reaches TensorRT, on this machine")
    parser.add_argument("--python", default=shlex.quote(sys.executable), help="the command of the Python that has it")
    parser.add_argument("--tactic-sources", nargs="*", metavar="NAME", help="as under `builder` in a recipe")
    parser.add_argument("--max-builds", type=int, help="for each search")
    args = parser.parse_args()

    # A build through an executor brings the timing cache back whole, over what another process has added meanwhile.
    with wait_for_lock(args.work / "busy.lock"), closing(open_executor(args.executor, args.work / "memos")) as executor:
        launch = executor.launcher(executor.hosts()[0])
        subjects = [Subject(folder, args.contest, args, launch) for folder in args.models]
        spread = remembered(args.work / "spread.json", subjects[0].spread)
        rows = [row for subject in subjects if (row := remembered(subject.work / "row.json", subject.row))]
    show(args.contest, rows, len(subjects), spread)
    sys.exit(len(rows) < len(subjects))


if __name__ == "__main__":
    main()
