"""How well engines are predicted, and whether searched plans hold on new samples. Needs a GPU.

Each MODEL_DIR holds `model.onnx`, `samples/*.npz` and, for dynamic inputs, `shapes.json`. All errors are the worst
sample's `mean_abs`. What is done "without a GPU" is done with the GPU hidden.

  predict   The plain FP16 plan, predicted without a GPU and then run as an engine.
  hold-out  Half of the samples are held out, and the limit is the geometric mean of the plain FP16 and FP32 engines'
            errors on all of them. A plan is found without a GPU and then run; another is found on engines.
  halve     The search has to halve the plain engine's error.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Report = dict[str, Any]
HEADERS = {
    "predict": "Emulated | Predicted | Engine | Predicted / engine",
    "hold-out": "Plain FP16 | FP32 | Limit | Found without a GPU | Found on engines | Builds",
    "halve": "Plain FP16 | Found | Error / plain | Time / plain | Builds",
}


class Subject:
    def __init__(self, folder: Path, work: Path, target: str, limit: float | None) -> None:
        self.name, self.work, self.limit = folder.name, work / folder.name, limit
        shapes = json.loads(path.read_text()) if (path := folder / "shapes.json").exists() else {}
        self.recipe = {
            "version": 1,
            "model": {"path": str(folder / "model.onnx"), "shapes": shapes},
            "target": {"gpu": target},
            "calibration": {"samples": str(folder / "samples")},
        }
        self.work.mkdir(parents=True)

    def predict(self) -> list[object]:
        foreseen, real = self._run("predicted", gpu=False), self._run("engine")
        predicted, engine = _error(foreseen, "predicted"), _error(real)
        return [_error(foreseen), predicted, engine, predicted / engine]

    def hold_out(self) -> list[object]:
        with ThreadPoolExecutor() as pool:
            reports = pool.map(lambda mode: self._run(mode, precision={"mode": mode}), ("strongly-typed", "fp32"))
            plain, exact = map(_error, reports)
        self.recipe["validation"] = {"split": 0.5}
        limit, auto = self.limit or math.sqrt(plain * exact), {"auto": True}
        self._run("emulated", limit, auto, gpu=False)
        with ThreadPoolExecutor() as pool:
            first_try = pool.submit(self._run, "emulated", limit, auto, "--locked")
            searched = self._run("searched", limit, auto)
        return [plain, exact, limit, _outcome(first_try.result()), _outcome(searched), _builds(searched)]

    def halve(self) -> list[object]:
        plain = _error(self._run("plain"))
        found = self._run("halved", plain / 2, {"auto": True})
        speedup = (found["plan"] or {}).get("speedup") or math.nan
        return [plain, _outcome(found), _error(found) / plain, 1 / speedup, _builds(found)]

    def _run(self, name: str, limit: float = 1e9, precision: object = None, *flags: str, gpu: bool = True) -> Report:
        gates = {"precision": precision or {}, "acceptance": {"outputs": {"*": {"mean_abs": limit}}}}
        (path := self.work / f"{name}.yaml").write_text(json.dumps(self.recipe | gates, indent=1))
        command = [sys.executable, "-m", "orchestrator", "validate", path, "--artifacts", self.work, "--json", *flags]
        variables = {"TRT_RECIPE_CACHE": str(self.work / "cache")} | ({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)
        if not done.stdout:
            raise SystemExit(done.stderr)
        (self.work / f"{name}{'-gpu' * gpu}.json").write_text(done.stdout)
        report: Report = json.loads(done.stdout)
        if report["evidence"] == ("emulation" if gpu else "engine"):
            raise SystemExit(f"{path} has the evidence {report['evidence']}. See `trt-recipe doctor`.")
        return report


def _error(report: Report, field: str = "outputs") -> float:
    errors = [metrics["mean_abs"] for metrics in report[field].values()]
    return math.nan if None in errors or not errors else max(errors)


def _outcome(report: Report) -> str:
    """With the worst check, which may be a probe's."""
    shares = [check["value"] / check["limit"] for check in report["checks"] if check["value"] and check["limit"]]
    return f"{report['verdict']}: {max(shares, default=math.nan):.0%}, {report['latency_ms']['median'] or 0:.3g} ms"


def _builds(report: Report) -> int:
    return sum(each["evidence"] == "engine" for each in report["candidates"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=list(HEADERS))
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL_DIR")
    parser.add_argument("--target", required=True, help="this machine's GPU, such as h200")
    parser.add_argument("--limit", action="append", default=[], metavar="NAME=X", help="a model's own, for hold-out")
    parser.add_argument("--jobs", type=int, default=1, help="models side by side")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for the locks and reports")
    args = parser.parse_args()
    limits = {name: float(limit) for name, _, limit in (each.partition("=") for each in args.limit)}
    print(f"| Model | {HEADERS[args.what]} |\n{'|---' * (HEADERS[args.what].count('|') + 2)}|")

    def row(folder: Path) -> None:
        subject = Subject(
            folder.absolute(), (args.keep or Path(scratch)).absolute(), args.target, limits.get(folder.name)
        )
        cells = getattr(subject, args.what.replace("-", "_"))()
        print(f"| {subject.name} |", *(f"{c:.3g} |" if isinstance(c, float) else f"{c} |" for c in cells), flush=True)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        list(pool.map(row, args.models))


if __name__ == "__main__":
    main()
