"""`<stem>.lock.yaml`: the plans that the search found, to be committed beside the recipe."""

from pathlib import Path
from typing import Literal, get_args

import yaml
from pydantic import Field, ValidationError

from orchestrator.core.choices import BuildChoices, Quantisation
from orchestrator.core.errors import InputError
from orchestrator.core.report import PlanSummary, UsedRewrite
from orchestrator.core.staging import write_whole
from orchestrator.core.tensors import Accumulate, Precision
from orchestrator.recipe.base import Section
from orchestrator.recipe.lock_migration import ANY, LOCK_VERSION, SHAPES, migrate
from orchestrator.recipe.yamlfile import read_yaml

_MOST_BYTES = 16 << 20
_HEADER = "# Written by trt-recipe. Commit this file; `trt-recipe tune` searches again.\n"

LockEvidence = Literal["engine", "other-gpu", "emulation"]
"""The strongest first."""


def is_stronger(evidence: LockEvidence, other: LockEvidence) -> bool:
    order = get_args(LockEvidence)
    return order.index(evidence) < order.index(other)


class LockGroup(Section):
    precision: Precision
    accumulate: Accumulate | None = None
    reason: str
    nodes: list[str] = []
    blocks: list[str] = []
    """Each as its kind and its first node, such as `layernorm at /norm/ReduceMean`."""


class LockedPlan(Section):
    """All that the search adds to a recipe's own settings."""

    rewrites: dict[str, UsedRewrite] = {}
    builder: BuildChoices = Field(default_factory=BuildChoices)
    """A setting that the recipe states itself wins over these."""
    quantisation: Quantisation = Field(default_factory=Quantisation)
    plan: list[LockGroup] = []
    speedup: float | None = None
    """The plain plan's time over this one's."""
    own_route_speedup: float | None = None
    """The same for the engine of TensorRT's own flags."""
    tables_follow_readers: bool = False
    """Whether an embedding table that `plan` does not name takes the type of its readers, in place of the default."""

    @property
    def is_plain(self) -> bool:
        """Whether it adds nothing to the recipe's own settings, wherever it puts Q/DQ pairs."""
        placed_alike = Quantisation(placement=self.quantisation.placement)
        has_choices = self.builder != BuildChoices() or self.quantisation != placed_alike
        return not (self.plan or self.rewrites or has_choices) and all(part.is_plain for part in self.parts.values())

    parts: dict[str, "LockedPlan"] = {}
    """For a model of several parts, in place of all the above: the plan of each that was searched."""

    def sites(self) -> dict[str, list[str]]:
        return {name: used.sites for name, used in self.rewrites.items()}

    def without_gains(self) -> "LockedPlan":
        """Only what shapes the engine."""
        rewrites = {name: UsedRewrite(sites=sites) for name, sites in self.sites().items()}
        return LockedPlan(
            plan=self.plan,
            rewrites=rewrites,
            builder=self.builder,
            quantisation=self.quantisation,
            tables_follow_readers=self.tables_follow_readers,
        )

    def with_gains_in(self, summary: PlanSummary) -> PlanSummary:
        rewrites = {n: used.model_copy(update={"gain": self.rewrites[n].gain}) for n, used in summary.rewrites.items()}
        speedups = {"speedup": self.speedup, "own_route_speedup": self.own_route_speedup}
        return summary.model_copy(update={"rewrites": rewrites, **speedups})


class LockEntry(LockedPlan):
    target: str
    variant: str = "default"
    evidence: LockEvidence
    """What showed that the plan passes for `found_for`."""
    earlier_evidence: LockEvidence | None = None
    """Stronger evidence that this plan had before the model, the samples or the thresholds changed."""
    measured: str = ""
    cut_short: list[str] = []
    """The keys of `precision.budget` that ended the search while it still had plans to try."""
    found_for: dict[str, str]
    """Digests of the model, the precision settings, the calibration samples and the thresholds."""

    @property
    def best_evidence(self) -> LockEvidence:
        """The strongest that the plan has ever had."""
        return self.earlier_evidence or self.evidence

    def stale_parts(self, current: dict[str, str]) -> list[str]:
        """The parts whose digests are not those that the plan was found for, or that only one side has."""
        parts = current | self.found_for
        return [part for part in parts if self.found_for.get(part) not in (current.get(part), ANY)]

    @property
    def saw_probes(self) -> bool:
        """Whether the search also judged the plan at the corners of the profiles."""
        return self.found_for.get(SHAPES, ANY) != ANY


class Lock(Section):
    version: int = LOCK_VERSION
    entries: list[LockEntry] = []

    def find(self, target: str, variant: str) -> LockEntry | None:
        return next((entry for entry in self.entries if (entry.target, entry.variant) == (target, variant)), None)


def lock_path(recipe: Path) -> Path:
    return recipe.with_name(f"{recipe.stem}.lock.yaml")


def read_lock(path: Path) -> Lock:
    if not path.exists():
        return Lock()
    fix = "Restore it from git, or delete it to search again. If it is another program's file, rename it or the recipe."
    try:
        data = read_yaml(path, _MOST_BYTES)
    except InputError as error:
        raise InputError(error.message, fix, code="bad-lock") from None
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > LOCK_VERSION:
        raise InputError(f"{path} has version {version}, which is newer than this tool.", "Upgrade trt-recipe.")
    for inner in (LockedPlan, LockEntry):  # Also used by themselves. Built first, they are not built again inside Lock.
        inner.model_rebuild()
    try:
        lock = Lock.model_validate(migrate(data))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise InputError(f"{path} is not a valid lock file: {place}: {first['msg']}.", fix, code="bad-lock") from None
    if "entries" not in lock.model_fields_set:  # Every lock file has the key, so a search must not replace this one.
        raise InputError(f"{path} is not a valid lock file: it has no `entries`.", fix, code="bad-lock")
    return lock


def write_entry(path: Path, entry: LockEntry, spare: Path | None = None) -> None:
    """Replace one entry and keep the others. The caller keeps other writers out.

    `spare` is a folder for the unfinished file.
    """
    others = [old for old in read_lock(path).entries if (old.target, old.variant) != (entry.target, entry.variant)]
    entries = sorted([*others, entry], key=lambda entry: (entry.target, entry.variant))
    data = {"version": LOCK_VERSION, "entries": list(map(_written, entries))}
    text = _HEADER + yaml.safe_dump(data, sort_keys=False, width=120, allow_unicode=True)
    try:
        write_whole(path, text.encode(), spare)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.", "Make its folder writable.") from None


def _written(entry: LockEntry) -> dict[str, object]:
    """What the entry is for comes first, and the long plan last."""
    last = {"cut_short", *LockedPlan.model_fields}
    given = entry.model_dump(include=last, exclude_defaults=True)
    first = entry.model_dump(exclude=last, exclude_none=True)
    return first | {key: given[key] for key in sorted(given, key=lambda key: key == "plan")}
