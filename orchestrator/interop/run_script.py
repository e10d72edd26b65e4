"""The text of a bundle's `run.sh`, which needs a POSIX shell, coreutils and trtexec."""

import hashlib
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.interop import receipt
from orchestrator.interop.releases import Release

PROOF = f"outputs/{receipt.FOLDER}"
_NUMBERED = "[0-9][0-9][0-9][0-9][0-9][0-9].json"
_OPENING = """\
#!/bin/sh
# Builds the engine with the trtexec of TensorRT {major}.{minor}, runs the samples into outputs/, and times it.
# Set TRTEXEC to name that program. Judge the result with `trt-recipe validate RECIPE --outputs outputs`.
set -eu
trtexec=$(command -v "${{TRTEXEC:-trtexec}}") || trtexec=${{TRTEXEC:-/usr/src/tensorrt/bin/trtexec}}
case $trtexec in /*) ;; *) trtexec=$PWD/$trtexec ;; esac
[ -x "$trtexec" ] || {{ echo "There is no $trtexec. Set TRTEXEC to its path." >&2; exit 2; }}
CDPATH='' cd -- "$(dirname -- "$0")"

attempt() {{
  log=logs/$1.log
  echo "$1"
  shift
  "$trtexec" "$@" >"$log" 2>&1
}}

step() {{
  attempt "$@" || {{ tail -n 20 "$log" >&2; echo "trtexec failed: see $log" >&2; exit 3; }}
}}

# Nothing from an earlier run may pass for this one's.
rm -f {engines} outputs/{numbered}
rm -rf {proof}
mkdir -p logs {proof}

sha256sum -c data.sha256 >logs/check.log 2>&1 ||
  {{ echo "The bundle is damaged: see logs/check.log. Copy it here again." >&2; exit 2; }}
"""
_CLOSING = """\
cp logs/{build}.log {proof}/{build_log}
cp logs/timing.log {proof}/{timing_log}
{keep}
if ! sha256sum -c script.sha256 >/dev/null 2>&1; then
  echo "This script was changed, so its outputs can be judged but its engine cannot be accepted." >&2
else
  # The receipt appears last and whole, so a run that is cut short leaves none.
  (
    cd outputs
    printf '%s\\n' {heading} "platform: $(uname -s)-$(uname -m)"
    sha256sum {numbered} {folder}/*
  ) >logs/{receipt}
  mv logs/{receipt} {proof}/{receipt}
fi
echo "Done. Copy outputs/ back."
"""


def step(name: str, words: Sequence[str]) -> str:
    return _command("step", name, words) + "\n"


def optional_step(name: str, words: Sequence[str], result: str) -> str:
    return f"{_command('attempt', name, words)} || rm -f {result}\n"


def write_script(
    folder: Path, release: Release, engines: Sequence[str], steps: Sequence[str], facts: Mapping[str, str]
) -> None:
    """All else must be in the folder by now. Of several engines, none comes back."""
    (folder / "data.sha256").write_bytes(_sums(folder, sorted(path for path in folder.rglob("*") if path.is_file())))
    places = {"proof": PROOF, "numbered": _NUMBERED, "folder": receipt.FOLDER, "receipt": receipt.RECEIPT}
    opening = _OPENING.format(major=release[0], minor=release[1], engines=" ".join(engines), **places)
    ends = f"{engines[0]} {PROOF}/{receipt.ENGINE}"
    closing = _CLOSING.format(
        build=f"build-{Path(engines[0]).stem}",
        build_log=receipt.BUILD_LOG,
        timing_log=receipt.TIMING_LOG,
        keep=f"cp {ends}\n" if len(engines) == 1 else "",
        heading=" \\\n      ".join(map(shlex.quote, receipt.heading(facts))),
        **places,
    )
    script = folder / "run.sh"
    script.write_bytes("\n".join([opening, *steps, closing]).encode())
    script.chmod(0o755)
    (folder / "script.sha256").write_bytes(_sums(folder, [script]))


def _command(function: str, name: str, words: Sequence[str]) -> str:
    return " \\\n  ".join([f"{function} {name}", *map(shlex.quote, words)])


def _sums(folder: Path, paths: Sequence[Path]) -> bytes:
    """As `sha256sum` writes them: a line with an escaped name starts with a backslash."""
    lines = []
    for path in paths:
        digest, name = hashlib.sha256(), os.fsencode(path.relative_to(folder).as_posix())
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
        escaped = name.replace(b"\\", b"\\\\").replace(b"\n", b"\\n")
        lines.append(b"%s%s  %s\n" % (b"\\" * (escaped != name), digest.hexdigest().encode(), escaped))
    return b"".join(lines)
