"""Says how close a passing plan came to its limits, or why a plan missed."""

from typing import Any

from orchestrator.accuracy.gate import error_ratio, judged_checks
from orchestrator.core.errors import EngineError
from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Comparison
from orchestrator.core.report import Diagnosis
from orchestrator.pipeline.evidence import Measured
from orchestrator.pipeline.inputs import Samples
from orchestrator.pipeline.results import Diagnosed, Headroom
from orchestrator.pipeline.scheduler import result, task
from orchestrator.pipeline.task import Input
from orchestrator.pipeline.trials import BENCH_CODE, Graph, Trials
from orchestrator.recipe.lock import Tuning

_STAGE = "diagnose"
_USUAL_GAP = 4
"""Engines round inside kernels too, which emulation leaves out. Beyond this factor, that is not the cause."""


def headroom(trials: Trials, graph: Graph) -> Headroom:
    """The plan against the ranges of both sets of samples."""
    if not {"fp16", "int8", "fp8"} & set(graph.facts.types):
        return Headroom()
    params, files = trials.bench_key()
    files["plan"] = graph.entry.input("plan.json")
    files["ranges"] = trials.ranges(trials.inputs.samples("calibration")).input()
    files["validation ranges"] = trials.ranges(trials.inputs.samples("validation")).input()
    work = task("ranges", "explain:headroom", BENCH_CODE, params, files, trials.bench_hints)
    return result(Headroom, trials.stages.run(work, "headroom"))


def diagnose(trials: Trials, tuning: Tuning, graph: Graph, measured: Measured, *, thorough: bool) -> Diagnosed:
    return _Doctor(trials, measured).examine(tuning, graph, thorough)


class _Doctor:
    def __init__(self, trials: Trials, measured: Measured) -> None:
        assert measured.reference is not None
        assert measured.comparison is not None
        self._trials, self._measured = trials, measured
        self._samples: Samples = trials.inputs.samples("validation")
        self._reference: Input = measured.reference
        self._seen: Comparison = measured.comparison

    def examine(self, tuning: Tuning, graph: Graph, thorough: bool) -> Diagnosed:
        emulated = self._seen if self._measured.evidence == "emulation" else self._emulate(graph, "plan")
        suspect = self._ratio(self._seen) > 1 and (emulated is None or self._ratio(emulated) <= 1)
        on_engine = self._fp32_engine() if suspect or thorough else None
        best = on_engine or (self._emulate(self._trials.uniform("fp32"), "fp32") if thorough else None)
        found = Diagnosed(diagnosis=Diagnosis())
        if emulated is not None:
            usual = suspect and self._ratio(self._seen) <= _USUAL_GAP * self._ratio(emulated)
            found = self._trace(tuning, self._seen if usual else emulated, thorough, suspect and not usual)
        cases: dict[str, Any] = {}
        if best is not None:
            cases = {"best_case": _metrics(best), "best_case_evidence": "engine" if on_engine else "emulation"}
        default = self._trials.policy.default
        if thorough and default not in ("fp32", "as-is"):
            cases["worst_case"] = _metrics(self._emulate(self._trials.uniform(default), "low"))
        findings = self._mismatch(emulated, on_engine, suspect) + found.findings
        return Diagnosed(diagnosis=found.diagnosis.model_copy(update=cases), findings=findings)

    def _ratio(self, comparison: Comparison) -> float:
        return error_ratio(judged_checks(self._trials.inputs.gates, comparison))

    def _emulate(self, graph: Graph, slot: str) -> Comparison | None:
        outputs = self._trials.emulate(graph, self._samples, _STAGE, f"emulation {slot}")
        return None if isinstance(outputs, str) else self._compare(outputs, slot)

    def _compare(self, outputs: Input, slot: str) -> Comparison:
        return self._trials.compare(outputs, self._reference, self._samples, _STAGE, f"comparison {slot}")

    def _fp32_engine(self) -> Comparison | None:
        trials, runner = self._trials, self._trials.setup.runner
        if runner is None or self._measured.evidence != "engine":
            return None
        try:
            engine = trials.build(trials.uniform("fp32"), runner, "build-fp32")
            return self._compare(
                trials.run(engine, runner, self._samples, "validate-fp32", "").input("outputs"), "engine"
            )
        except EngineError:
            return None

    def _trace(self, tuning: Tuning, missed: Comparison, thorough: bool, second_opinion: bool) -> Diagnosed:
        trials, samples = self._trials, self._samples
        params, files = trials.bench_key()
        files |= {"samples": samples.folder, "reference": self._reference, **trials.inputs.metrics[1]}
        files["validation ranges"] = trials.ranges(samples).input()
        figures = {name: {"metrics", "worst_samples", "fault", "fault_kind", "fault_sample"} for name in missed.outputs}
        params |= {
            "search": tuning.compact(),
            "thresholds": {name: gate.model_dump(mode="json") for name, gate in trials.inputs.gates.items()},
            "missed": missed.model_dump(mode="json", include={"outputs": figures, "samples": True}),
            "thorough": thorough,
            "second_opinion": (second_opinion or thorough) and trials.setup.host.device is not None,
        }
        hints = trials.bench_hints | {"trials": trials, "samples": samples, "base": trials.inputs.loaded.base}
        code = (*BENCH_CODE, "pipeline/work/emulator.py")
        work = task(_STAGE, "explain:diagnose", code, params, files, hints)
        return result(Diagnosed, trials.stages.run(work, "trace"))

    def _mismatch(self, emulated: Comparison | None, fp32: Comparison | None, suspect: bool) -> list[Finding]:
        seen = self._ratio(self._seen)
        fix = "Try another TensorRT release. `trt-recipe reduce` shrinks the model to the nodes that differ."
        if fp32 is not None and self._ratio(fp32) > 1 and self._fp32_passes_on_cpu():
            message = (
                f"The FP32 engine is already wrong: {_size(self._ratio(fp32))}, though the same graph passes on the "
                "CPU. The cause is TensorRT (its TF32 products, or a faulty kernel), not the precision plan."
            )
            fix = f"Set `builder.tf32: false`, where the runtime has it. {fix}"
        elif suspect and emulated is not None:
            message = f"Emulation meets the thresholds ({_size(self._ratio(emulated))}), "
            message += f"and the engine does not ({_size(seen)})."
            if seen <= _USUAL_GAP * self._ratio(emulated):
                message += " A gap of this size is usual, since kernels also round their partial sums."
                fix = "With `precision.auto: true`, run `trt-recipe tune` on the target to search on engines."
            else:
                message += " The cause is in TensorRT's kernels, not in the model."
        else:
            return []
        return [Finding(code="engine-mismatch", severity="error", message=message, fix=fix)]

    def _fp32_passes_on_cpu(self) -> bool:
        emulated = self._emulate(self._trials.uniform("fp32"), "fp32")
        return emulated is not None and self._ratio(emulated) <= 1


def _size(ratio: float) -> str:
    return (
        f"the error is {ratio:.3g} times the limit"
        if ratio < float("inf")
        else "it gives NaN, infinity or another shape"
    )


def _metrics(comparison: Comparison | None) -> dict[str, dict[str, float | None]]:
    return {name: error.metrics for name, error in comparison.outputs.items()} if comparison else {}
