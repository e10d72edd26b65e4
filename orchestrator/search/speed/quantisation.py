"""The knobs of a quantised plan: where its Q/DQ pairs go, and which products gain nothing by being quantised."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import onnx_ir as ir

from orchestrator.core.choices import Quantisation
from orchestrator.core.measurements import LayerTime
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.plan import QUANTISED
from orchestrator.graph.quantise.eligible import has_few_channels, has_few_rows, is_depthwise
from orchestrator.graph.quantise.sites import find_sites
from orchestrator.graph.quantise.throughout import CARRIERS
from orchestrator.graph.values import name_of, op_of
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.plan_space import PlanSpace
from orchestrator.search.speed.knob import LEAST_SHARE, Offer, PlainKnob, time_share

_USUAL_PLACEMENT = Quantisation().placement
_LEAST_SHARE_TO_MOVE_PAIRS = 0.05
"""Of the engine's time. Another placement changes the types of many kernels, and so takes long to build."""

_DOUBTFUL: dict[str, Callable[[ir.Node], bool]] = {
    "depthwise convolutions": is_depthwise,
    "narrow convolutions": has_few_channels,
    "products of one row for each sample": has_few_rows,
}
"""The kinds of product whose 8-bit kernels are often no faster. They exclude one another."""


class PlacementKnob(PlainKnob):
    """Fewer Q/DQ pairs, for an engine that spends time on the INT8 sums, gates and pools between its products."""

    def __init__(self, space: PlanSpace, plain: Candidate) -> None:
        self._space = space
        self._plain = plain

    def has_offers(self) -> bool:
        return bool(self._moved_pairs(self._plain, "fusing"))

    def offers(self, start: Outcome) -> list[Offer]:
        if start.candidate.quantisation.placement != _USUAL_PLACEMENT:
            return []
        offers = []
        for placement in ("fusing", "operands"):
            if moved := self._moved_pairs(start.candidate, placement):
                # What only copies is never faster on wider values.
                computing = {name_of(node) for node in moved if op_of(node) not in CARRIERS | HEAVY}
                likely = placement == "fusing" and _takes_time(start.kernels, computing, _LEAST_SHARE_TO_MOVE_PAIRS)
                offers.append(Offer(_placement_name(placement), partial(_placed, placement), likely))
        return offers

    def in_use(self, candidate: Candidate) -> list[str]:
        placement = candidate.quantisation.placement
        return [] if placement == _USUAL_PLACEMENT else [_placement_name(placement)]

    def remove(self, candidate: Candidate, name: str) -> Candidate:
        return _placed(_USUAL_PLACEMENT, candidate)

    def _moved_pairs(self, candidate: Candidate, placement: str) -> set[ir.Node]:
        """The nodes that read through another pair under that placement, or through none."""
        if "int8" not in (self._space.policy.default, *(rule.precision for rule in self._space.selections)):
            return set()
        plan = self._space.plan(Candidate(candidate.raised, self._space.rewrites, quantisation=candidate.quantisation))
        if plan.policy.implicit_int8 or "int8" not in plan.types():
            return set()
        model = self._space.units.planner.model
        other = plan.quantised_as(_placed(placement, candidate).quantisation)
        before, after = (find_sites(model, each, self._space.scales) for each in (plan, other))
        return {node for (node, _), _ in before.items() ^ after.items()}


class UnquantiseKnob(PlainKnob):
    """One change for each kind of product that may be faster in floating point."""

    def __init__(self, space: PlanSpace, plain: Candidate) -> None:
        self._space = space
        self._plain = plain

    def has_offers(self) -> bool:
        return bool(self._kinds(self._plain))

    def offers(self, start: Outcome) -> list[Offer]:
        offers = []
        for kind, names in self._kinds(start.candidate).items():
            likely = _takes_time(start.kernels, names)
            offers.append(Offer(_kind_name(kind), partial(self._apply, kind, names), likely))
        return offers

    def in_use(self, candidate: Candidate) -> list[str]:
        reasons = {choice.reason for choice in candidate.raised.values()}
        return [_kind_name(kind) for kind in _DOUBTFUL if _reason(kind) in reasons]

    def remove(self, candidate: Candidate, name: str) -> Candidate:
        [reason] = [_reason(kind) for kind in _DOUBTFUL if _kind_name(kind) == name]
        return candidate.lowered([node for node, choice in candidate.raised.items() if choice.reason == reason])

    def _apply(self, kind: str, names: Sequence[str], candidate: Candidate) -> Candidate:
        """Unless nothing would be left quantised. That plan is a rival of its own, in `rivals.py`."""
        changed = candidate.plus(self._space.units.unquantised(names, _reason(kind)))
        return changed if self._space.lowers(changed) else candidate

    def _kinds(self, candidate: Candidate) -> dict[str, list[str]]:
        """The quantised products of each kind that the search may move. A kind that is all of them is left out."""
        if self._space.policy.default not in QUANTISED:
            return {}
        plan = self._space.plan(Candidate(candidate.raised, self._space.rewrites, quantisation=candidate.quantisation))
        quantised = []
        for name, node in self._space.units.planner.by_name.items():
            if plan.nodes[name].precision in QUANTISED and plan.nodes[name].origin == "default":
                quantised.append(node)
        kinds = {kind: [name_of(node) for node in quantised if is_one(node)] for kind, is_one in _DOUBTFUL.items()}
        return {kind: names for kind, names in kinds.items() if 0 < len(names) < len(quantised)}


def _takes_time(kernels: Sequence[LayerTime], names: Collection[str], least: float = LEAST_SHARE) -> bool:
    share = time_share(kernels, set(names))
    return bool(names) and (share is None or share >= least)


def _placed(placement: str, candidate: Candidate) -> Candidate:
    return candidate.quantising(placement=placement)


def _placement_name(placement: str) -> str:
    return f"the placement {placement}"


def _kind_name(kind: str) -> str:
    return f"unquantised {kind}"


def _reason(kind: str) -> str:
    return f"the engine is faster without quantising its {kind}"
