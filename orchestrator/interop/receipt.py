"""What a bundle's script brings back beside the outputs, and the receipt that ties all of it to the bundle."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.errors import InputError

FOLDER = "proof"
"""Within `outputs/`."""
RECEIPT = "receipt.txt"
ENGINE, BUILD_LOG, TIMING_LOG = "model.engine", "build.log", "timing.log"
TIMES, FP32_TIMES, LAYERS, PROFILE = "times.json", "fp32-times.json", "layers.json", "profile.json"
REQUIRED = (BUILD_LOG, TIMING_LOG, TIMES, LAYERS)
OPTIONAL = (ENGINE, PROFILE, FP32_TIMES)
_FIRST_LINE = "trt-recipe receipt 1"
_LONGEST = 1 << 26


@dataclass(frozen=True)
class Receipt:
    facts: dict[str, str]
    hashes: dict[str, str]
    """By a file's path within `outputs/`. These are only looked up: no path from a device is ever opened."""


def sample_name(number: int) -> str:
    return f"{number:06d}.json"


def probe_name(number: int) -> str:
    return f"probe-{number:06d}.json"


def heading(facts: Mapping[str, str]) -> list[str]:
    return [_FIRST_LINE, *(f"{name}: {value}" for name, value in facts.items())]


def read_receipt(path: Path) -> Receipt:
    """After its heading come the lines of `sha256sum`."""
    fix = "Run the bundle's script again, and copy outputs/ back whole."
    try:
        with path.open("rb") as file:
            first, *lines = file.read(_LONGEST).decode("ascii", "replace").splitlines() or [""]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", fix) from None
    if first != _FIRST_LINE:
        raise InputError(f"{path} is damaged, or is from a later trt-recipe.", fix, code="bundle-mismatch")
    facts = (re.fullmatch(r"([a-z]+): ([\w. -]{1,80})", line) for line in lines)
    hashes = (re.fullmatch(r"([0-9a-f]{64}) [ *](.+)", line) for line in lines)
    return Receipt({m[1]: m[2] for m in facts if m}, {m[2]: m[1] for m in hashes if m})
