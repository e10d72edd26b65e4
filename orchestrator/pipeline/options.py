"""How to run, as opposed to what: the command line's flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Goal = Literal["build", "validate", "report", "diagnose", "tune"]


@dataclass(frozen=True, kw_only=True)
class Options:
    artifacts: Path = Path("artifacts")
    settings: Sequence[str] = ()
    """Each as `key.path=value`."""
    goal: Goal = "report"
    """The stage to stop after. `diagnose` and `tune` go as far as `report`."""
    force: bool = False
    locked: bool = False
    no_code: bool = False
    jobs: int = 1
    executor: Literal["local", "ray"] = "local"
    shared_cache: str | None = None
    shared_cache_read_only: bool = False
    outputs: Sequence[Path] = ()
    """Judge these outputs, which were produced elsewhere, in place of an engine's."""
