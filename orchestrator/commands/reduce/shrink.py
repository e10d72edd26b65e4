"""Finds a small part of a sorted list of nodes that still fails."""

from collections.abc import Callable

Part = tuple[int, ...]
"""Positions in a topological order, ascending."""


class Shrinker:
    """`best` fails at every moment, so `fails` may raise to end the search."""

    def __init__(self, whole: Part, fails: Callable[[Part], bool]) -> None:
        self.best = whole
        self._fails = fails
        self._passed: set[Part] = set()

    def keeps(self, part: Part) -> bool:
        """Try a part of `best`, which it replaces if it fails too."""
        if part == self.best:
            return True
        if not part or part in self._passed:
            return False
        if not self._fails(part):
            self._passed.add(part)
            return False
        self.best = part
        return True

    def run(self) -> None:
        """Go on until no single node can be removed.

        The end goes first: a bad value spoils all that follows it, so the earliest failure is the one to keep.
        """
        self._bisect(lambda nodes, count: nodes[:count])
        self._bisect(lambda nodes, count: nodes[-count:])
        size = max(len(self.best) // 2, 1)
        while self._remove_runs(size) or size > 1:
            size = max(size // 2, 1)

    def _bisect(self, take: Callable[[Part, int], Part]) -> None:
        too_few = 0
        while len(self.best) - too_few > 1:
            count = (too_few + len(self.best)) // 2
            if not self.keeps(take(self.best, count)):
                too_few = count

    def _remove_runs(self, size: int) -> bool:
        before = end = len(self.best)
        while end > 0:
            start = max(end - size, 0)
            self.keeps(self.best[:start] + self.best[end:])
            end = start
        return len(self.best) < before
