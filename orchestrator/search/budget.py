"""The time and the builds that a search may use."""

import math
import time
from collections.abc import Callable

_SPEED_SHARE = 0.4
"""Of the builds and of the time. The search for accuracy uses it only for as long as nothing has passed."""
_NODES_TO_BUILD = 10_000
_FEWEST_BUILDS, _LEAST_SPEED_BUILDS = 6, 4


def builds_worth_it(nodes: int) -> int:
    """To build and load an engine takes about half a minute for each 1,000 nodes that compute."""
    return max(_NODES_TO_BUILD // max(nodes, 1), _FEWEST_BUILDS)


class Budget:
    def __init__(self, seconds: float = math.inf, builds: int = 0, clock: Callable[[], float] = time.monotonic) -> None:
        self.builds_left = builds
        self.cut_short: set[str] = set()
        """The keys of `precision.budget` that stopped work which the search wanted to do."""
        self._for_speed = int(_SPEED_SHARE * builds)
        self._reserve = 0
        self._seconds, self._clock, self._start = seconds, clock, clock()

    def be_thrifty(self, builds: int) -> None:
        """Use more builds than these only for as long as no plan has passed."""
        self._reserve = max(self.builds_left - builds, 0)
        if self._reserve:
            self._for_speed = max(int(_SPEED_SHARE * builds), _LEAST_SPEED_BUILDS)

    def can_lend(self, at_once: int) -> bool:
        """Whether all the builds that are left would fit in one round, and the reserve could stand their loss."""
        return 1 < self.builds_left - self._reserve <= min(at_once, self._reserve)

    def lend(self, builds: int) -> None:
        """From the reserve, for engines that may never be asked for."""
        self.builds_left -= builds
        self._reserve -= builds

    def repay(self, builds: int) -> None:
        """These were asked for after all."""
        self.builds_left = max(self.builds_left - builds, 0)

    def close_reserve(self) -> None:
        """A plan has passed. However many builds that took, one rewrite can still be tried."""
        self.builds_left = max(self.builds_left - self._reserve, min(self.builds_left, 1))
        self._reserve = 0

    def out_of_time(self, share: float = 1.0) -> bool:
        """Ask only where work is left. `share` is how much of the time may have passed before it starts."""
        late = self._clock() - self._start >= share * self._seconds
        if late:
            self.cut_short.add("max_seconds")
        return late

    def affords(self, wanted: int, *, beside_speed: bool = False) -> bool:
        """Whether all of them may start now. `beside_speed` leaves the search for speed its share."""
        if self.out_of_time(1 - _SPEED_SHARE * beside_speed):
            return False
        if short := wanted > self.builds_left - self._reserve - self._for_speed * beside_speed:
            self.cut_short.add("max_builds")
        return not short

    def take_builds(self, wanted: int) -> int:
        """How many of them may start now."""
        if self.out_of_time():
            return 0
        granted = min(wanted, self.builds_left)
        if granted < wanted:
            self.cut_short.add("max_builds")
        self.builds_left -= granted
        return granted
