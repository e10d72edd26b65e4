"""A report's content as plain tables, which the terminal, Markdown and HTML each lay out in their own way."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from orchestrator.core.choices import Quantisation
from orchestrator.core.findings import listing
from orchestrator.core.measurements import Latency
from orchestrator.core.report import OWN_ROUTE, Evidence, NodeOrigin, Report
from orchestrator.report.wording import EVIDENCE, MISSING, assignments, check_figures, counted, number, shorten, size

Facts = list[tuple[str, str]]
_MOST_BROKEN = 3
_BORROWED_TABLES = {"costs": "the costs of FP32", "errors": "the error model", "rewrites": "the order of rewrites"}
_STATISTICS = ("max_abs", "mean_abs", "median_abs", "p90_abs", "p95_abs", "p99_abs", "min_cosine")


class Table(NamedTuple):
    headers: Sequence[str]
    kinds: str
    """A letter for each column: `t` text, `i` an identifier, `n` a number, `s` a status word."""
    rows: Sequence[Sequence[str]]

    def first(self, most: int) -> "Table":
        """At most this many rows, and one that says what is left out."""
        rest = len(self.rows) - most
        note = [f"and {rest:,} more in report.json", *[""] * (len(self.headers) - 1)]
        return self._replace(rows=[*self.rows[:most], note]) if rest > 0 else self

    def filled(self) -> "Table":
        """Without the columns that say nothing in any row."""
        kept = [at for at in range(len(self.headers)) if any(row[at] not in ("", MISSING) for row in self.rows)]
        return Table(
            [self.headers[at] for at in kept],
            "".join(self.kinds[at] for at in kept),
            [[row[at] for at in kept] for row in self.rows],
        )


def checks(report: Report) -> Table:
    """Misses come first, so that no shortened table hides one."""
    ordered = sorted(report.checks, key=lambda check: check.status != "missed")
    rows = [(check.name, *check_figures(check), check.status, check.sample or "") for check in ordered]
    return Table(("Check", "Measured", "Limit", "Status", "Worst sample"), "innsi", rows)


def errors(report: Report) -> Table:
    columns = _columns(report)
    rows = [(name, *_statistics(metrics, columns)) for name, metrics in report.outputs.items()]
    return Table(("Output", *columns), "i" + "n" * len(columns), rows)


def predicted(report: Report) -> Table:
    columns = _columns(report)
    rows = [(name, *_statistics(metrics, columns)) for name, metrics in report.predicted.items()]
    return Table(("Output", *columns), "i" + "n" * len(columns), rows)


def prediction_title(report: Report) -> str:
    checked = f" (an estimate, checked against {report.prediction.checked_on})" if report.prediction else ""
    return f"Predicted for the engine{checked}"


def _columns(report: Report) -> list[str]:
    """The usual statistics, after any other metric that a gate judges."""
    checks = {check.name for check in report.checks}
    gated = [key for name, metrics in report.outputs.items() for key in metrics if f"{name}.{key}" in checks]
    return [*dict.fromkeys(key for key in gated if key not in _STATISTICS), *_STATISTICS]


def _statistics(metrics: Mapping[str, float | None], columns: Sequence[str]) -> list[str]:
    return ["not finite" if metrics.get(key, 0) is None else number(metrics.get(key)) for key in columns]


def extremes(report: Report) -> Table:
    """The best and the worst case, around this plan."""
    rows, columns = [], _columns(report)
    if found := report.diagnosis:
        low = report.plan.default if report.plan else "low"
        cases: tuple[tuple[str, Mapping[str, Mapping[str, float | None]], Evidence], ...] = (
            ("best: all fp32", found.best_case, found.best_case_evidence),
            ("this plan", report.outputs, report.evidence),
            (f"worst: all {low}", found.worst_case, "emulation"),
        )
        for name in {**found.best_case, **found.worst_case}:
            for case, outputs, evidence in cases:
                if name in outputs:
                    rows.append((name, case, EVIDENCE[evidence], *_statistics(outputs[name], columns)))
    return Table(("Output", "Case", "Evidence", *columns), "itt" + "n" * len(columns), rows)


def node_errors(report: Report) -> Table:
    """The most blamed first; nodes whose result is not finite keep the graph's order, since the first is the cause."""
    nodes = sorted(
        report.diagnosis.nodes if report.diagnosis else [],
        key=lambda node: (-(node.blame or 0), node.relative_error is not None, -(node.relative_error or 0)),
    )
    rows = [
        (
            node.node,
            node.op,
            "not finite" if node.relative_error is None else number(node.relative_error),
            MISSING if node.blame is None else f"{node.blame:.1%}",
            MISSING if node.sums is None else f"{node.sums:.1%}",
            report.origins.get(node.node, NodeOrigin()).module or "",
            report.origins.get(node.node, NodeOrigin()).source or "",
        )
        for node in nodes
    ]
    broken = [at for at, node in enumerate(nodes) if node.relative_error is None and not node.blame][_MOST_BROKEN:]
    if broken[1:]:  # All that follows a NaN is NaN.
        rows[broken[0] : broken[-1] + 1] = [(f"and {len(broken):,} later nodes", "", "not finite", MISSING, "", "", "")]
    return Table(
        ("Node", "Operator", "Relative error", "Blame", "From accumulation", "Module", "Source"), "itnnnii", rows
    ).filled()


def repairs(report: Report) -> Table:
    rows = [
        (each.name, listing(each.nodes, 3), f"{each.reason} {each.change}", number(each.error))
        for each in report.repairs
    ]
    return Table(("Repair", "Nodes", "Why, and what changed", "Difference in FP32"), "ittn", rows)


def overrides(report: Report) -> Table:
    rows = [
        (rule.rule, rule.status, f"{sum(node.status == 'honoured' for node in rule.nodes)} of {len(rule.nodes)}")
        for rule in (report.audit.overrides if report.audit else [])
    ]
    return Table(("Override", "Audit", "Nodes proven"), "isn", rows)


def candidates(report: Report) -> Table:
    rows = [
        (
            str(index),
            f"{tried.label} ({tried.failure})" if tried.failure else tried.label,
            EVIDENCE[tried.evidence],
            f"{tried.raised_nodes:,}",
            number(tried.error_ratio),
            number(tried.latency_ms),
            "chosen" if tried.chosen else "met" if tried.passed else "missed",
        )
        for index, tried in enumerate(report.candidates, 1)
    ]
    headers = ("#", "Candidate", "Evidence", "Nodes raised", "Error / limit", "ms", "Result")
    return Table(headers, "nttnnns", rows).filled()


def speedup(report: Report) -> float | None:
    fp32 = report.fp32_latency_ms.median if report.fp32_latency_ms else None
    return fp32 / report.latency_ms.median if fp32 and report.latency_ms.median else None


def overall_facts(report: Report) -> Facts:
    """Speed, size and precision, a line each."""
    gain, plan, audit = speedup(report), report.plan, report.audit
    return _present(
        {
            "Latency": _latency(report.latency_ms),
            "With copies": _with_copies(report.latency_ms),
            "FP32 engine": report.fp32_latency_ms and _latency(report.fp32_latency_ms),
            "Speed-up": gain and f"{gain:.2f}x over the FP32 engine",
            **dict(_against_plain(report)),
            "Engine size": report.engine_bytes and size(report.engine_bytes),
            "Device memory": report.device_memory_bytes and size(report.device_memory_bytes),
            **dict(plan_facts(report)[:3] if plan else []),
            "Kernels": audit and _shares(audit.kernel_share),
        }
    )


def _against_plain(report: Report) -> Facts:
    plan = report.plan
    if plan is None:
        return []
    is_unquantised = plan.quantisation is not None and plan.quantisation.mode == "none"
    label, speedup = "Plain quantised" if is_unquantised else f"Plain {plan.default.upper()}", plan.speedup
    remark = ""
    if plan.own_route_speedup:
        label, speedup = OWN_ROUTE, plan.own_route_speedup
        if any(each.label == OWN_ROUTE and not each.passed for each in report.candidates):
            remark = "; their engine missed a limit"
    return [(label, f"this plan ran {speedup:.2f}x as fast, timed in turns by the search{remark}")] if speedup else []


def plan_facts(report: Report) -> Facts:
    plan, audit = report.plan, report.audit
    if plan is None:
        return []
    summed = sum(len(group.nodes) for group in plan.groups if group.accumulate)
    default = "" if plan.mode == "fp32" else f", default {plan.default}"
    chosen = plan.builder.model_dump(mode="json", exclude_none=True)
    return [
        ("Precision", f"{plan.mode}{default}, lowered to {plan.lowering.replace('-', ' ')}"),
        *_present(
            {
                "Nodes": counts(plan.nodes),
                "Conv, MatMul": counts(plan.heavy_nodes) + (f"; {summed:,} with FP32 accumulation" if summed else ""),
                "Quantisation": plan.quantisation and _quantisation(plan.quantisation),
                "Builder": ", ".join(f"{key}: {value}" for key, value in chosen.items()),
                "Fused": plan.fused_layernorms and counted(plan.fused_layernorms, "LayerNorm"),
                "Kernels": audit and audit.kernel_share and f"{audit.kernels:,}: {_shares(audit.kernel_share)}",
            }
        ),
    ]


def _quantisation(quantisation: Quantisation) -> str:
    if quantisation.mode == "implicit":
        return "implicit INT8, from a calibration cache"
    if quantisation.mode == "none":
        return "only where an override asks, since FP16 is faster"
    return f"Q/DQ pairs, placement {quantisation.placement}{', smoothed' * quantisation.smooth}"


def timing_facts(report: Report) -> Facts:
    latency = report.latency_ms
    copies = f"{number(latency.copy_in)} ms in, {number(latency.copy_out)} ms out; not part of the latency"
    return _present(
        {
            "Latency": _latency(latency),
            "With copies": _with_copies(latency),
            "FP32 engine": report.fp32_latency_ms and _latency(report.fp32_latency_ms),
            **dict(_against_plain(report)),
            "Throughput": latency.throughput_per_s and f"{number(latency.throughput_per_s)} inferences a second",
            "Copies": (latency.copy_in or latency.copy_out) and copies,
            "Shapes": ", ".join(f"{name} {shape}" for name, shape in latency.shapes.items()),
            "Method": latency.method and f"{latency.method}; {counted(latency.iterations, 'iteration')}",
        }
    )


def toolchain_facts(report: Report) -> Facts:
    tools = report.toolchain
    return _present(
        {
            "Target": _gpu(tools.target_gpu, tools.target_capability),
            "Runtime": " ".join(filter(None, (tools.runtime, tools.runtime_version))),
            "Ran on": _gpu(tools.gpu, tools.gpu_capability),
            "Driver": tools.driver,
            "Platform": tools.platform,
            "Environment": assignments(tools.switches),
            "TF32": None if tools.tf32 is None else "on" if tools.tf32 else "off",
            "Hardware compatibility": tools.hardware_compatibility != "none" and tools.hardware_compatibility,
            "Version compatible": tools.version_compatible and "yes",
            "Not measured on this target": _borrowed(tools.borrowed),
            **tools.libraries,
        }
    )


def _borrowed(tables: dict[str, str]) -> str:
    """Such as `the error model (from TensorRT-RTX 1.6 on an H200)`."""
    by_source: dict[str, list[str]] = {}
    for table, source in tables.items():
        by_source.setdefault(source, []).append(_BORROWED_TABLES.get(table, table))
    return "; ".join(f"{', '.join(names)} (from {source})" for source, names in by_source.items())


def interface(report: Report) -> Table:
    rows = []
    sides = (("input", report.interface.inputs), ("output", report.interface.outputs)) if report.interface else ()
    for side, specs in sides:
        for spec in specs:
            spans = [span for profile in report.profiles if (span := profile.shapes.get(spec.name))]
            shape = "unknown" if spec.shape is None else f"[{', '.join(map(str, spec.shape))}]"
            ranges = "; ".join(f"{span.min} / {span.opt} / {span.max}" for span in spans)
            rows.append((spec.name, side, spec.dtype, shorten(shape, 120), ranges))
    return Table(("Tensor", "Side", "Type", "Shape", "Profile: min / opt / max"), "ittii", rows).filled()


def counts(by_type: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sorted(by_type.items(), key=lambda item: -item[1]))


def _shares(by_type: Mapping[str, float]) -> str:
    return ", ".join(f"{share:.0%} {name}" for name, share in sorted(by_type.items(), key=lambda item: -item[1]))


def _latency(latency: Latency) -> str | None:
    figures = {"median": latency.median, "p95": latency.p95, "p99": latency.p99}
    return ", ".join(f"{name} {number(ms)} ms" for name, ms in figures.items() if ms is not None)


def _with_copies(latency: Latency) -> str | None:
    if latency.end_to_end is None:
        return None
    return f"median {number(latency.end_to_end)} ms, p99 {number(latency.end_to_end_p99)} ms"


def _gpu(name: str | None, capability: str | None) -> str | None:
    return f"{name} (compute capability {capability})" if name and capability else name or capability


def _present(facts: Mapping[str, object]) -> Facts:
    return [(label, str(text)) for label, text in facts.items() if text]
