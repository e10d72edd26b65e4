"""Checks at deployment that an engine is the one that a passing report describes, and that it loads."""

import json
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from orchestrator.core.errors import EngineError, InputError, TrtRecipeError
from orchestrator.core.findings import listing
from orchestrator.core.host import Host, Runtime
from orchestrator.core.record import Record
from orchestrator.core.report import REPORT_VERSION, Report, Toolchain, Verdict
from orchestrator.core.tensors import TensorSpec
from orchestrator.engine.client import check_loads
from orchestrator.engine.doctor import Examination
from orchestrator.engine.header import PlanHeader, read_header
from orchestrator.engine.launch import Launch
from orchestrator.engine.protocol import TITLES
from orchestrator.execution.cache.digests import hash_file
from orchestrator.execution.executors.select import executor_for_once
from orchestrator.pipeline.validate.verdict import FAILED, UNVERIFIED, overall_exit_code
from orchestrator.report.wording import assignments, evidence, headline, printable
from orchestrator.results.ownership.names import ENGINE, part_file
from orchestrator.targets.version import padded, parse_version

_VERDICTS: dict[int, Verdict] = {0: "pass", FAILED: "fail", UNVERIFIED: "unverified"}
_REPORT_FIX = "Copy report.json along with the engine, or name it with --report (in Python, report=)."
_REBUILD = "Run the recipe on this machine, or install the TensorRT that built the engine."


class Step(Examination):
    exit_code: int = 0


class Verification(Record):
    engine: str
    report: str
    verdict: Verdict
    exit_code: int
    checks: list[Step]


def verify_engine(
    engine: Path, report: Path, plugins: Sequence[Path], accept_unverified: bool, where: str = "local"
) -> Verification:
    """Bad input becomes a result too."""
    try:
        steps = []
        for part, file in _engine_files(engine, report).items():
            found = _steps(file, report, plugins, accept_unverified, where, part)
            steps += [step.model_copy(update={"name": f"{part}: {step.name}"}) if part else step for step in found]
    except TrtRecipeError as error:
        steps = [_step("input" if error.code == "bad-input" else "machine", error.message, error.fix, error.exit_code)]
    code = overall_exit_code(step.exit_code for step in steps)
    names = {"engine": printable(str(engine)), "report": printable(str(report))}
    return Verification(**names, verdict=_VERDICTS.get(code, "error"), exit_code=code, checks=steps)


def _engine_files(engine: Path, report_file: Path) -> dict[str | None, Path]:
    """By part. Parts were accepted only together, so their folder, or any one of them, stands for them all."""
    parts = read_report(report_file).parts if report_file.is_file() else {}
    files: dict[str | None, Path] = {}
    for part in parts:
        files[part] = (engine if engine.is_dir() else engine.parent) / part_file(part, ENGINE)
    if engine.is_dir():
        return files or {None: engine / ENGINE}
    return files if engine in files.values() else {None: engine}


def accepting_report(engine: Path, report_file: Path, accept_unverified: bool) -> Report:
    """For `Engine`. Raises unless the report accepted this very engine. That of a part gives the part's report."""
    report, steps = _vouched(engine, report_file, (), accept_unverified, None)
    for step in filter(lambda step: step.exit_code, steps):
        fix = (step.fix or "").replace("--accept-unverified", "accept_unverified=True")
        raise InputError(f"{engine}: {step.detail}", fix, code="not-accepted")
    return report


def _vouched(
    engine: Path, file: Path, plugins: Sequence[Path], accept_unverified: bool, part: str | None
) -> tuple[Report, list[Step]]:
    try:
        for path in (engine, *plugins):
            if not stat.S_ISREG(path.stat().st_mode):
                raise InputError(f"{path} is not a file.", "Give the path of the file itself.")
        digest = hash_file(engine)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.", "Check the path.") from None
    whole = read_report(file)
    if part is None and whole.parts:
        matching = (name for name, each in whole.parts.items() if each.hashes.get("engine") == digest)
        part = next(matching, next(iter(whole.parts)))
    report = whole.parts[part] if part else whole
    return report, [_identity(digest, report), _acceptance(whole, accept_unverified)]


def _steps(
    engine: Path, report_file: Path, plugins: Sequence[Path], accept_unverified: bool, where: str, part: str | None
) -> list[Step]:
    report, steps = _vouched(engine, report_file, plugins, accept_unverified, part)
    if any(step.exit_code == FAILED for step in steps):
        return steps  # Loading can run code that an engine holds, so one that nothing vouches for is left alone.
    with executor_for_once(where) as executor:
        tools = report.toolchain
        host = max(
            executor.hosts(),
            key=lambda host: (host.device is not None, bool(host.device and host.device.name == tools.gpu)),
        )
        return [*steps, *_interface(report), *_machine(engine, tools, plugins, host, executor.launcher(host))]


def read_report(path: Path) -> Report:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a file.", _REPORT_FIX)
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > REPORT_VERSION:
            raise InputError(f"{path} has version {data['version']}, newer than this tool.", "Upgrade trt-recipe.")
        return Report.model_validate(data)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", _REPORT_FIX) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is damaged, or is not the report.json of one run.", _REPORT_FIX) from None


def _identity(digest: str, report: Report) -> Step:
    expected = report.hashes.get("engine")
    if digest == expected:
        return _step("identity", f"The engine's SHA-256 is the report's, {digest}.")
    cause = f"the report describes {expected}" if expected else "the report's run built no engine"
    fix = "Copy the engine and report.json again, both from one run."
    return _step("identity", f"The engine's SHA-256 is {digest}, but {cause}.", fix, FAILED)


def _acceptance(report: Report, accept_unverified: bool) -> Step:
    if report.verdict == "pass":
        return _step("report", f"{report.name} passed. Evidence: {evidence(report)}")
    if report.verdict == "unverified" and report.artifacts.engine:
        unmeasured = [check.name for check in report.checks if check.status == "not-measured"]
        detail = f"{report.name} did not pass: it was accepted unverified, under `evidence: best-available`."
        detail += f" Not measured: {listing(unmeasured)}." if unmeasured else ""
        fix = "Run the recipe on the target" + ("." if accept_unverified else ", or add --accept-unverified.")
        return _step("report", f"{detail} Evidence: {evidence(report)}", fix, 0 if accept_unverified else UNVERIFIED)
    detail = f"{report.name} was not accepted: its verdict is {report.verdict}. {headline(report)}"
    return _step("report", detail, "Deploy the model.engine of a run that ended with exit 0.", FAILED)


def _interface(report: Report) -> list[Step]:
    """What a caller has to give and will get, which may not be what the exported model does."""
    if report.interface is None:
        return []
    noise = {each.name: f" (fresh {each.distribution} noise)" for each in report.noise}

    def listed(specs: Sequence[TensorSpec]) -> str:
        shapes = ["" if spec.shape is None else f" [{', '.join(map(str, spec.shape))}]" for spec in specs]
        texts = [f"{s.name} {s.dtype}{shape}{noise.get(s.name, '')}" for s, shape in zip(specs, shapes, strict=True)]
        return listing(texts, 8)

    detail = f"It takes {listed(report.interface.inputs)}, and gives {listed(report.interface.outputs)}."
    return [_step("interface", detail)]


def _machine(
    engine: Path, tools: Toolchain, plugins: Sequence[Path], host: Host, launch: Launch | None
) -> Iterator[Step]:
    header = read_header(engine)
    title = TITLES[header.runtime]
    runtime = next((each for each in host.runtimes if each.kind == header.runtime), None)
    if runtime is None:
        detail = " ".join([f"The engine needs {title}, and no working one is installed.", *host.problems])
        yield _step("TensorRT", detail, "`trt-recipe doctor` says how to install it.", UNVERIFIED)
        return
    loading = _loading(engine, header, host, tools, plugins, launch)
    yield _release(header, runtime, tools, loaded=loading.status == "ok")
    if device := host.device:
        if tools.gpu is None or (tools.gpu, tools.gpu_capability) == (device.name, device.capability):
            yield _step("GPU", f"{device.name}, compute capability {device.capability}.")
        else:
            detail = f"The report's figures are from {tools.gpu} (compute capability {tools.gpu_capability}), "
            detail += f"and this is {device.name} ({device.capability}). Accuracy and speed may differ."
            yield _step("GPU", detail, "Run the recipe on this GPU.")
    if tools.switches != host.switches:
        then, now = (assignments(each) or "no switch" for each in (tools.switches, host.switches))
        detail = f"The report's figures were taken with {then} in the environment, and here {now} is set."
        yield _step("environment", detail, "Set the same variables, or run the recipe with these.")
    yield loading


def _release(header: PlanHeader, runtime: Runtime, tools: Toolchain, *, loaded: bool) -> Step:
    built, title = header.version or tools.runtime_version, TITLES[header.runtime]
    # Major, minor and patch: packages do not all state the build.
    theirs = padded(parse_version(built or runtime.version), 3)
    ours = padded(parse_version(runtime.version), 3)
    if theirs == ours:
        return _step("TensorRT", f"{title} {runtime.version}, the release that built the engine.")
    detail = f"The engine is from {title} {built}, and this machine has {runtime.version}."
    compatible = tools.version_compatible and theirs[0] == ours[0] and theirs < ours
    return _step("TensorRT", detail, _REBUILD, 0 if loaded or compatible else EngineError.exit_code)


def _loading(
    engine: Path, header: PlanHeader, host: Host, tools: Toolchain, plugins: Sequence[Path], launch: Launch | None
) -> Step:
    if host.device is None or host.cuda is None:
        detail = " ".join(["No GPU can be reached, so loading was not tried.", *host.problems])
        return _step("loading", detail, "Verify where the engine will run, or see `trt-recipe doctor`.", UNVERIFIED)
    try:
        libraries = [path.absolute() for path in plugins]
        check_loads(engine.absolute(), header.runtime, libraries, tools.version_compatible, launch=launch)
    except EngineError as error:
        return _step("loading", error.message, f"{_REBUILD} Name its plugins with --plugin.", error.exit_code)
    return _step("loading", "The engine loads, and gives an execution context.")


def _step(name: str, detail: str, fix: str | None = None, code: int = 0) -> Step:
    status: Literal["ok", "warning", "problem"] = "problem" if code not in (0, UNVERIFIED) else "warning"
    return Step(name=name, status=status if fix or code else "ok", detail=printable(detail), fix=fix, exit_code=code)
