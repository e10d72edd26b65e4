"""Estimates a labelled gate's error ratio from a few samples, on which no score can be measured."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Point(NamedTuple):
    """What one plan showed on all samples."""

    error: float
    """The relative error of the hardest sample."""
    ratio: float


@dataclass
class ScoreCurve:
    """Straight lines from no error, through the boldest plan that passed, to the last one that missed and beyond.

    A score's loss tends to grow faster than the error, so between those plans the lines overstate it.
    """

    last_miss: Point | None = None
    passes: list[Point] = field(default_factory=list)
    is_missed: bool = False
    """By the plan that was scored last."""

    def add(self, point: Point) -> None:
        self.is_missed = point.ratio > 1
        if self.is_missed:
            self.last_miss = point
        else:
            self.passes.append(point)

    def ratio_at(self, error: float) -> float:
        """Until a plan has missed, the first that passed sets the slope."""
        end = self.last_miss or self.passes[0]
        if not error < end.error:
            return end.ratio * error / end.error if end.ratio else 0.0
        below = [point for point in self.passes if point.error < end.error] if self.last_miss else []
        errors, ratios = zip(Point(0, 0), *sorted(below)[-1:], end, strict=True)
        return float(np.interp(error, errors, ratios))
