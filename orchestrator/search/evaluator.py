"""What the search and the diagnosis can have measured. They decide; an evaluator does the work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from orchestrator.core.measurements import Comparison, LayerTime, Timing
from orchestrator.search.candidate import Candidate
from orchestrator.search.tracer import Traced


@dataclass(frozen=True)
class EngineRun:
    comparison: Comparison | None = None
    failure: str | None = None
    """In place of the comparison."""
    latency_ms: float | None = None
    """Perhaps from an earlier run, so it is shown but decides nothing."""
    kernels: Sequence[LayerTime] = ()


class Site(NamedTuple):
    rewrite: str
    node: str


class Evaluator(Protocol):
    predicts: bool
    """Whether emulation includes what kernels lose inside a node. Its caller may turn that off."""

    @property
    def parallel_builds(self) -> int:
        """How many engines can be built at once. 0 where none can run."""

    @property
    def slow_builds(self) -> bool:
        """Whether a build times its kernels, and so takes minutes."""

    def emulate(self, candidate: Candidate) -> Comparison:
        """On every sample and probe."""

    def screen(self, candidate: Candidate, indices: Sequence[int]) -> Comparison:
        """Emulate on these samples only."""

    def trace(self, candidate: Candidate, index: int) -> Traced:
        """Emulate on one sample, and find where its error comes from."""

    def run(self, candidates: Sequence[Candidate]) -> list[EngineRun]:
        """Build their engines side by side, and run each on every sample."""

    def side_by_side(self, *jobs: Callable[[], object]) -> None:
        """One may ask for engines while another emulates."""

    def time(self, candidates: Sequence[Candidate]) -> list[Timing]:
        """Time engines that have run, now and in turns."""

    def time_cut_outs(self, sites: Sequence[Site]) -> dict[Site, tuple[Timing, Timing]]:
        """Each as it is and rewritten. Those that cannot be cut out, built or run are left out."""
