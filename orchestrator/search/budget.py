"""Accounts for the time and the engine builds that a search may use."""

import math
import time
from collections.abc import Callable

_SPEED_SHARE = 0.4
"""The share of the builds and of the time that is kept for the search for speed, once a plan has passed."""
_NODES_TO_BUILD = 10_000
"""How many nodes a thrifty search builds in all. Building and loading 1,000 of them takes about half a minute."""
_FEWEST_BUILDS = 6
_FEWEST_SPEED_BUILDS = 4


def builds_worth_it(nodes: int) -> int:
    """How many builds a model with this many computing nodes gets, where the recipe states no number."""
    return max(_NODES_TO_BUILD // max(nodes, 1), _FEWEST_BUILDS)


class Budget:
    """What is left of `precision.budget`.

    A thrifty budget holds some of its builds in a *reserve*. They are used only while no plan has passed, or are lent
    for engines that are built ahead of need. Every method that refuses work notes why in `cut_short`, so ask only
    where there is work to do.
    """

    def __init__(self, seconds: float = math.inf, builds: int = 0, clock: Callable[[], float] = time.monotonic) -> None:
        self.builds_left = builds
        """With the reserve."""
        self.cut_short: set[str] = set()
        """The keys of `precision.budget` that stopped work which the search wanted to do."""
        self._speed_builds = int(_SPEED_SHARE * builds)
        self._reserve = 0
        self._seconds = seconds
        self._clock = clock
        self._started = clock()

    def be_thrifty(self, builds: int) -> None:
        """Put all but this many builds in the reserve."""
        self._reserve = max(self.builds_left - builds, 0)
        if self._reserve:
            self._speed_builds = max(int(_SPEED_SHARE * builds), _FEWEST_SPEED_BUILDS)

    def can_lend(self, at_once: int) -> bool:
        """Whether the builds outside the reserve fit in one round of `at_once`, and the reserve could cover them."""
        return 1 < self.builds_left - self._reserve <= min(at_once, self._reserve)

    def lend(self, builds: int) -> None:
        """Charge the reserve for engines that were built ahead, and may never be asked for."""
        self.builds_left -= builds
        self._reserve -= builds

    def repay(self, builds: int) -> None:
        """Charge the ordinary builds for engines that were built ahead, now that they are asked for."""
        self.builds_left = max(self.builds_left - builds, 0)

    def close_reserve(self) -> None:
        """Give up the reserve, since a plan has passed. One build stays if any is left, so a rewrite can be tried."""
        self.builds_left = max(self.builds_left - self._reserve, min(self.builds_left, 1))
        self._reserve = 0

    def has_used(self, share: float) -> bool:
        """Whether this share of the time has passed."""
        return self._clock() - self._started >= share * self._seconds

    def out_of_time(self, share: float = 1.0) -> bool:
        """The same, for work that is then refused."""
        late = self.has_used(share)
        if late:
            self.cut_short.add("max_seconds")
        return late

    def affords(self, builds: int, *, beside_speed: bool = False) -> bool:
        """Whether this many builds may start now, without the reserve.

        With `beside_speed`, they also have to leave the search for speed its share.
        """
        time_share, available = 1.0, self.builds_left - self._reserve
        if beside_speed:
            time_share -= _SPEED_SHARE
            available -= self._speed_builds
        if self.out_of_time(time_share):
            return False
        if builds > available:
            self.cut_short.add("max_builds")
            return False
        return True

    def take_builds(self, wanted: int) -> int:
        """Spend up to `wanted` builds, the reserve included, and return how many were granted."""
        if self.out_of_time():
            return 0
        granted = min(wanted, self.builds_left)
        if granted < wanted:
            self.cut_short.add("max_builds")
        self.builds_left -= granted
        return granted
