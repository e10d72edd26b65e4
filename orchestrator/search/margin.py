"""The room that a plan leaves below the thresholds, for samples that the search has not seen."""

import math
from dataclasses import dataclass

from orchestrator.search.candidate import Outcome

_LEAST_PRICE, _PRICE_POWER = 1.03, 0.2


def fair_price(spread: float) -> float:
    """How much slower an engine with more room may be.

    No margin foresees a rare input, and such inputs are the likelier the more the known samples differ.
    """
    return max(_LEAST_PRICE, math.pow(spread, _PRICE_POWER))


@dataclass
class Margin:
    held_out: bool = False
    """Whether the verdict rests on other samples."""
    floor: float = 0.0
    """The error ratio of FP32. The last of the way down to it costs most, so the margin takes at most half."""

    def aim(self, outcome: Outcome) -> float:
        """The error ratio that leaves enough."""
        return min(1.0, max(1 / outcome.spread, (1 + self.floor) / 2)) if self.held_out else 1.0

    def holds(self, outcome: Outcome) -> bool:
        return outcome.ratio <= self.aim(outcome)

    def mostly_holds(self, outcome: Outcome) -> bool:
        """Another way to write a plan moves its error a little by chance, which is no reason to be slower."""
        return outcome.ratio <= math.pow(self.aim(outcome), 0.85)
