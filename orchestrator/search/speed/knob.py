"""How the search for speed learns what it may change in a candidate, without knowing what those changes are."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from orchestrator.core.measurements import LayerTime
from orchestrator.search.candidate import Candidate, Outcome

Edit = Callable[[Candidate], Candidate]

LEAST_SHARE = 0.02
"""Of the engine's time, in the kernels that a change touches. Less could not give a gain above the noise."""
_LEAST_NAMED_SHARE = 0.5
"""A profile tells nothing unless the kernels that name their nodes take more than this share of the time."""


@dataclass(frozen=True)
class Offer:
    """One change that may make an engine faster, such as a rewrite at some of its sites."""

    name: str
    """Unique among all knobs. Labels and gains use it."""
    apply: Edit
    """Makes the change. The candidate may have gained other changes since the offer was made."""
    likely: bool = True
    """If not, it is a long shot, which is tried only while the recipe's goal of speed is missed."""


class Knob(Protocol):
    """One kind of change to a candidate. The search keeps a change only if the engine is slower without it."""

    def has_offers(self) -> bool:
        """Whether anything could be offered for this model, so that builds should be kept for it. Builds nothing."""

    def offers(self, start: Outcome) -> Sequence[Offer]:
        """The changes that `start` lacks, the most hopeful first. It has its engine's kernels and their times."""

    def in_use(self, candidate: Candidate) -> Sequence[str]:
        """The names of this knob's changes that the candidate has, without what the recipe itself asks for."""

    def remove(self, candidate: Candidate, name: str) -> Candidate:
        """The candidate without a change that is in use, and without all that it has only for that change's sake."""

    def alternatives(self, candidate: Candidate) -> Sequence[Candidate]:
        """The candidate with one of its changes exchanged for a rival that excludes it, each with a label."""

    def narrowings(self, candidate: Candidate) -> Sequence[Edit]:
        """Edits that each take back only a part of one change. They are tried while the goal of speed is missed."""


class PlainKnob:
    """The base of a `Knob` whose changes have neither rivals nor parts."""

    def alternatives(self, candidate: Candidate) -> Sequence[Candidate]:
        return ()

    def narrowings(self, candidate: Candidate) -> Sequence[Edit]:
        return ()


def time_share(kernels: Sequence[LayerTime], nodes: Set[str]) -> float | None:
    """The share of an engine's time in the kernels that hold any of these nodes. None if its profile cannot tell.

    A node that no kernel names may lie in any fused region that names none.
    """
    total_ms = sum(kernel.ms for kernel in kernels)
    named_ms = sum(kernel.ms for kernel in kernels if kernel.nodes)
    if named_ms <= _LEAST_NAMED_SHARE * total_ms:
        return None
    held_ms = sum(kernel.ms for kernel in kernels if not nodes.isdisjoint(kernel.nodes))
    if not nodes <= {node for kernel in kernels for node in kernel.nodes}:
        held_ms += sum(kernel.ms for kernel in kernels if kernel.hides_nodes)
    return held_ms / total_ms
