"""The engines that a user could have without the search. Its result must not be slower than one that passes.

They are TensorRT's own route, which is what `trtexec --fp16` or `--best` builds, and for a quantised plan the same
plan in FP16. Unlike a knob's change, a rival replaces the whole result.
"""

from dataclasses import replace

from orchestrator.core.choices import Quantisation
from orchestrator.core.report import OWN_ROUTE
from orchestrator.graph.plan import QUANTISED
from orchestrator.search.candidate import Candidate
from orchestrator.search.engines import BuiltEngines
from orchestrator.search.margin import Margin
from orchestrator.search.plan_space import PlanSpace


class Rivals:
    def __init__(self, space: PlanSpace, engines: BuiltEngines, plain: Candidate, margin: Margin) -> None:
        """`plain` holds only what the recipe itself asks for."""
        self._space = space
        self._engines = engines
        self._margin = margin
        self.own_route = _own_route(space, plain)
        self._rivals: list[Candidate] = []

    def of(self, start: Candidate) -> list[Candidate]:
        """The rivals of that plan, the one that is likelier to pass first."""
        return [rival for rival in (self._unquantised(start), self.own_route) if rival is not None]

    def build(self, start: Candidate) -> None:
        """Build the rivals of a plan that has passed, before the search for speed can spend the budget."""
        self._rivals = self.of(start)
        self._engines.build(self._rivals)

    def faster_than(self, best: Candidate) -> Candidate | None:
        """The fastest rival that is accurate enough and beats `best` by more than the noise, if there is one."""
        accurate = [rival for rival in self._rivals if rival != best and self._is_accurate(rival, best)]
        if not accurate:
            return None
        timings = self._engines.time([best, *accurate])
        faster = [rival for rival in accurate if timings.beats(rival, best)]
        return timings.fastest(faster)[0] if faster else None

    def gain_over_own_route(self, best: Candidate) -> float | None:
        """TensorRT's own engine's time over that of `best`, whatever its error. None where it has not run."""
        route = self.own_route
        if route is None or not self._engines.ran(route):
            return None
        return 1.0 if route == best else self._engines.time([best, route]).gain(best, route)

    def _is_accurate(self, rival: Candidate, best: Candidate) -> bool:
        outcomes = self._engines.outcomes
        if rival not in outcomes:
            return False
        return self._margin.holds(outcomes[rival]) or outcomes[rival].ratio <= outcomes[best].ratio

    def _unquantised(self, start: Candidate) -> Candidate | None:
        policy = self._space.policy
        if policy.default not in QUANTISED or policy.unquantised != "fp16":
            return None
        in_fp16 = [
            name for name, choice in start.raised.items() if choice.precision == "fp16" and not choice.accumulate
        ]
        return replace(start.lowered(in_fp16), quantisation=Quantisation(mode="none"), label="FP16, not quantised")


def _own_route(space: PlanSpace, plain: Candidate) -> Candidate | None:
    """None where the plan is strongly typed, or where TensorRT has no flag for the recipe's type."""
    policy = space.policy
    if not policy.weak or policy.default not in ("fp16", "bf16", "int8"):
        return None
    route = plain.named(OWN_ROUTE)
    if policy.default != "int8" or policy.implicit_int8:
        return route
    # Without Q/DQ pairs, nothing holds TensorRT to an override that asks for INT8.
    if any(rule.precision in QUANTISED for rule in space.selections):
        return None
    implicit = route.quantising(mode="implicit")
    return implicit if space.plan(implicit).policy.implicit_int8 else None
