"""The speed that a recipe asks for."""

import math
from dataclasses import dataclass

from orchestrator.search.candidate import Candidate
from orchestrator.search.engines import Timings


@dataclass(frozen=True)
class Goal:
    max_latency_ms: float | None = None
    min_speedup: float | None = None

    def missed_by(self, candidate: Candidate, fp32: Candidate, timings: Timings) -> bool:
        """`min_speedup` counts only where `fp32` was timed too."""
        slow = fp32 in timings.of and timings.gain(candidate, fp32) < (self.min_speedup or 0)
        return slow or timings.of[candidate].ms > (self.max_latency_ms or math.inf)
