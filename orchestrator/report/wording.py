"""The sentences and figures that every rendering shares. A cached run needs this, so it imports nothing slow."""

import math
import re
import shlex
from collections.abc import Mapping

from orchestrator.core.findings import Finding, listing
from orchestrator.core.measurements import Check
from orchestrator.core.report import Evidence, Report

EVIDENCE: dict[Evidence, str] = {
    "engine": "engine",
    "imported": "imported outputs",
    "emulation": "CPU emulation",
    "none": "none",
}
TONES = {
    **dict.fromkeys(("pass", "ok", "met", "honoured", "improved", "chosen"), "good"),
    **dict.fromkeys(("fail", "error", "missed", "violated", "regressed"), "bad"),
    **dict.fromkeys(("unverified", "warning", "not-measured", "not-observable", "not-comparable"), "warn"),
}
"""How each status word is coloured."""
MISSING = "-"
_MOST_FAULTS = 5
_NEVER_SHORTENED = 1000
_SIZE_CHECKS = ("max_engine_size", "max_device_memory")
# Control characters, marks that reorder text, and what XML and UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CODE = re.compile(r"(?<![^\s(])`([^`\s][^`\n]*)`(?![^\s.,;:)])")


def printable(text: str) -> str:
    """One line that cannot steer a terminal or break a file: control characters are spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4)) for line in re.split(r"\r?\n", text.rstrip("\r\n"))]


def shorten(text: str, most: int) -> str:
    """Cut the middle, since names differ at their ends and logs explain themselves there."""
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[-(most // 2 - 1) :]}"


def number(value: float | None, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return MISSING
    if 0.99 < value < 1:
        # A cosine's news is in the digits after the nines.
        digits += min(int(-math.log10(1 - value)) - 1, 10)
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e7 else f"{value:.{digits}g}"


def size(count: float, digits: int = 3) -> str:
    power = min(int(math.log2(max(count, 1))) // 10, 4)
    return f"{number(count / 1024**power, digits)} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def title(report: Report) -> str:
    return f"{report.name}/{report.row}" if report.row else report.name


def check_figures(check: Check) -> tuple[str, str]:
    """The value and the limit, with as many digits as it takes to tell them apart."""
    absent = "not finite" if check.status == "missed" and check.limit is not None else MISSING
    show = size if check.name in _SIZE_CHECKS else number
    if check.limit is None:
        return number(check.value), MISSING
    limit = f"{'<=' if check.bound == 'max' else '>='} {show(check.limit, 6)}"
    if check.value is None:
        return absent, limit
    digits = next((n for n in range(3, 18) if show(check.value, n) != show(check.limit, n)), 3)
    return show(check.value, digits), limit


def fault_of(check: Check, report: Report) -> str | None:
    """The sentence behind a check that missed without a value, if its output has one."""
    details = report.output_details.get(check.name.rpartition(".")[0])
    return details.fault if details and check.status == "missed" and check.value is None else None


def headline(report: Report) -> str:
    """Why the verdict is what it is."""
    missed = [check.name for check in report.checks if check.status == "missed"]
    unmeasured = [check.name for check in report.checks if check.status == "not-measured"]
    if report.verdict == "pass":
        return f"{len(report.checks)} of {counted(len(report.checks), 'check')} met."
    if report.verdict == "fail" and missed:
        return f"{len(missed)} of {counted(len(report.checks), 'check')} missed: {listing(missed)}."
    if report.verdict != "unverified":
        errors = [finding.message for finding in report.findings if finding.severity == "error"]
        return shorten(errors[0].strip().partition("\n")[0], 240) if errors else "See the findings."
    if report.evidence == "none":
        gap = "nothing was measured"
    elif report.evidence == "emulation":
        gap = "no engine has confirmed it"
    else:
        gap = f"{listing(unmeasured)} could not be measured" if unmeasured else "it is not proven on the target"
    return f"No check missed, but {gap}."


def evidence(report: Report) -> str:
    """Where the figures come from."""
    samples = f", on {counted(report.samples, 'sample')}" if report.samples else ""
    tools = report.toolchain
    if report.evidence == "engine":
        runtime = " ".join(filter(None, (tools.runtime, tools.runtime_version))) or "TensorRT"
        return f"Measured on an engine ({runtime}, {tools.gpu or 'unknown GPU'}){samples}."
    if report.evidence == "imported":
        return f"Measured on imported outputs, which were produced elsewhere{samples}."
    if report.evidence == "emulation":
        return f"CPU emulation{samples}. No engine ran, and an engine's error may be larger."
    return "No outputs were measured."


def ordered_findings(report: Report) -> list[Finding]:
    return sorted(report.findings, key=lambda finding: ("error", "warning", "info").index(finding.severity))


def code_spans(text: str, finding: Finding) -> list[tuple[str, bool]]:
    """The pieces of a fix, and whether each is code. Backticks mark none where they may be part of a name."""
    if any("`" in name for name in (*finding.nodes, finding.tensor or "", finding.sample or "")):
        return [(text, False)]
    return [(piece, index % 2 == 1) for index, piece in enumerate(_CODE.split(text))]


def faults(report: Report) -> list[str]:
    """What is wrong with outputs that have no figure to show for it."""
    return [details.fault for details in report.output_details.values() if details.fault][:_MOST_FAULTS]


def finding_facts(finding: Finding, most_nodes: int = 6) -> list[tuple[str, str]]:
    """Those that its sentences do not give already. Long sentences may be shortened, so they do not count."""
    sentences = [text for text in (finding.message, finding.fix or "") if len(text) <= _NEVER_SHORTENED]
    said = {word.strip("(),.") for text in sentences for word in text.split()}
    facts = {
        "Nodes": None if said.issuperset(finding.nodes) else listing(finding.nodes, most_nodes),
        "Modules": None if said.issuperset(finding.modules) else listing(finding.modules, most_nodes),
        "Source": finding.source,
        "Tensor": finding.tensor,
        "Value": None if finding.value is None else number(finding.value, 5),
        "Limit": None if finding.limit is None else number(finding.limit, 5),
        "Sample": finding.sample,
    }
    return [(label, text) for label, text in facts.items() if text and text not in said]


def assignments(variables: Mapping[str, str]) -> str:
    """As a shell takes them."""
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
