"""The search in emulation: raise what the error is traced to until the gate is met, then lower what is not needed."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.core.measurements import Comparison
from orchestrator.core.record import Progress
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.values import name_of, op_of
from orchestrator.search.blame import Blame
from orchestrator.search.budget import Budget
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.costs import Costs, flops
from orchestrator.search.evaluator import Evaluator
from orchestrator.search.margin import Margin
from orchestrator.search.min_cut import Estimate, estimate_raises
from orchestrator.search.plan_space import PlanSpace
from orchestrator.search.tracer import JudgedSamples
from orchestrator.search.variations import with_cheap_sums

AIM = 0.85
"""Of what the margin allows. The rest is room for an engine that errs more than was predicted."""
_SHARES = (1, 0.95, 0.85, 0.7)
"""Of the aim, in each round. A plan is aimed on the hardest samples so far, and another may turn out harder."""
_MOST_RAISES = 14
_FIRST_ALLOWANCE = 0.02  # of what the whole model costs in FP32; it doubles with every step
_PRUNING_FLOPS = 1e12
_TINY_FLOPS = 1e8
_PATIENCE = 6
_LEAST_SAVING = 0.01  # of what the whole model costs in FP32


@dataclass
class EmulatedSearch:
    space: PlanSpace
    samples: JudgedSamples
    evaluator: Evaluator
    budget: Budget
    progress: Progress
    margin: Margin = field(default_factory=Margin)
    time_share: float = 1.0
    """How much of the budget's time may pass before emulation has to stop."""
    outcomes: list[Outcome] = field(default_factory=list)
    """Of every plan that was emulated, on one sample or on all."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
    _hard: list[int] = field(default_factory=list)
    _screenings: int = 0
    _spread: float = 1.0
    """That of the last plan which was emulated on all samples."""
    _costs: Costs | None = None
    _missed: dict[Candidate, Outcome] = field(default_factory=dict)

    def out_of_time(self) -> bool:
        return self.budget.out_of_time(self.time_share)

    def check(self, candidate: Candidate) -> Outcome:
        """Emulate on every sample, and screen later plans on the one that did worst."""
        self.progress(f"emulating {candidate.label}")
        comparison = self.evaluator.emulate(candidate)
        hardest = self.samples.hardest(comparison)
        self._hard = [*(index for index in self._hard if index != hardest), hardest]
        self._spread = self.samples.spread(comparison)
        return self._note(candidate, comparison)

    def screen(self, candidate: Candidate) -> Outcome:
        self.progress(f"screening {candidate.label}")
        return self._note(candidate, self.evaluator.screen(candidate, sorted(self._hard or [0])))

    def aim(self, outcome: Outcome) -> float:
        floor = self.margin.floor
        return max(AIM * self.margin.aim(outcome), min(floor + (1 - floor) / 3, 1.0))

    def suffices(self, outcome: Outcome) -> bool:
        """Of a plan that was emulated on all samples. It was aimed on a few, and so may lie a little off."""
        return outcome.ratio <= min(self.aim(outcome) / math.sqrt(AIM), self.margin.aim(outcome))

    def stop_predicting(self) -> None:
        """Where no plan is predicted to pass, the one that emulation passes still has the best chance."""
        self.evaluator.predicts, self.margin.floor = False, 0.0
        self._missed.clear()
        self.outcomes.clear()

    def solve(self, start: Candidate, *, confirm: bool = True) -> Outcome:
        """The cheapest plan found that passes on every sample; failing that, the last one tried. Follows a `check`.

        Without `confirm`, one that passes on the hardest samples is enough.
        """
        current, results = start, list[Outcome]()
        for share in _SHARES:
            reached = [*self.raise_until(current, share)][-1]
            if reached.ratio > 1 and not self.out_of_time():
                reached = self.screen(reached.candidate.plus(self.space.units.everything()).named("everything in FP32"))
            current = (pruned := self._prune(reached, start, share)).candidate
            if pruned.passed and not confirm:
                return pruned
            stuck = bool(results) and results[-1].candidate == current and results[-1].passed
            results.append(self.check(current.named("the result")))
            if self.suffices(results[-1]) or stuck or self.out_of_time():
                return results[-1]
        if results[-1].passed:
            return results[-1]
        return self.check([*self.raise_until(current, 0.5)][-1].candidate.named("the result, unpruned"))

    def raise_until(self, candidate: Candidate, share: float = 1.0) -> Iterator[Outcome]:
        """Ever more precise plans, beginning with the given one, until one's error is `share` of the aim."""
        for count in range(_MOST_RAISES):
            outcome, blame = self._trace(candidate)
            yield outcome
            if outcome.ratio <= (aim := share * self.aim(outcome)) or self.out_of_time():
                return
            better = self._raise_more(outcome, blame, aim, _FIRST_ALLOWANCE * 2**count)
            if better == candidate:
                return
            candidate = better

    def beyond(self, candidate: Candidate, factors: Sequence[float]) -> list[Candidate]:
        """For each factor, the cheapest plan that is estimated to shrink this one's error by it. None is emulated."""
        outcome, blame = self._trace(candidate)
        if blame.broken is not None:
            return [self._raise_more(outcome, blame, 1, 0)]
        found = estimate_raises(self.space.units, self.space.plan(candidate), blame)
        picked = (next((each for each in found if each.error <= factor), found[-1]) for factor in factors if found)
        return list(dict.fromkeys(candidate.plus(each.raised) for each in picked))

    def cost(self, candidate: Candidate, names: Collection[str] | None = None) -> float:
        """Of what it raises, or of these nodes among that."""
        return self._known_costs().of(
            {name: candidate.raised[name] for name in (candidate.raised if names is None else names)}
        )

    def with_cheap_sums(self, candidate: Candidate, reason: str) -> Candidate:
        return with_cheap_sums(self._known_costs(), self.space.units, self.space.plan(candidate), candidate, reason)

    def _known_costs(self) -> Costs:
        if self._costs is None:  # Nothing has been traced, so no tensor's size is known.
            self._costs = Costs(self.space.units, self.shapes)
        return self._costs

    def _whole_cost(self) -> float:
        return self.cost(Candidate(self.space.units.everything()))

    def _trace(self, candidate: Candidate) -> tuple[Outcome, Blame]:
        self.progress(f"tracing the error with {len(candidate.raised)} nodes raised")
        traced = self.evaluator.trace(candidate, self._hard[-1] if self._hard else 0)
        self.shapes, self._costs = traced.blame.shapes, Costs(self.space.units, traced.blame.shapes)
        return self._note(candidate.named("by sensitivity"), traced.comparison), traced.blame

    def _raise_more(self, outcome: Outcome, blame: Blame, aim: float, allowance: float) -> Candidate:
        units, candidate = self.space.units, outcome.candidate
        if blame.broken is not None:
            node = next(node for node in units.nodes if node.name == blame.broken)
            around = [node, *(reader for value in node.outputs for reader in units.readers(value))]
            reason = f"{blame.broken} gave NaN, infinity or another shape"
            return candidate.plus(units.to_fp32(filter(None, map(units.of, around)), reason))
        estimates = estimate_raises(units, self.space.plan(candidate), blame)
        return candidate.plus(self._pick(estimates, aim / outcome.ratio, allowance).raised) if estimates else candidate

    def _pick(self, estimates: list[Estimate], wanted: float, allowance: float) -> Estimate:
        """Blame is an estimate, so large steps are taken only after small ones have been measured."""
        limit = allowance * self._whole_cost()
        enough = next((estimate for estimate in estimates if estimate.error <= wanted**1.2 * 0.98), estimates[-1])
        affordable = [estimate for estimate in estimates if estimate.cost <= limit and estimate.error < 0.9]
        modest = (
            affordable[-1]
            if affordable
            else next((estimate for estimate in estimates if estimate.error < 0.9), estimates[-1])
        )
        return min(enough, modest, key=lambda estimate: estimate.cost)

    def _prune(self, outcome: Outcome, keep: Candidate, share: float) -> Outcome:
        """Try to lower the most costly regions again, and then halves of those that turn out to be needed."""
        if outcome.ratio > 1:
            return outcome
        work = sum(flops(node, self.shapes) for node in self.space.units.nodes)
        least = _LEAST_SAVING * self._whole_cost() * (work > _TINY_FLOPS)
        count = len(self.samples.all_labels)
        if work * count < _PRUNING_FLOPS / 25 and count <= 16:
            self._hard = [*(i for i in range(count) if i != self._hard[-1]), self._hard[-1]]
            outcome = self.screen(outcome.candidate)
        budget = min(64, max(4, _PRUNING_FLOPS // max(work * len(self._hard), 1)))
        bar, pending = min(1.0, max(share * self.aim(outcome), outcome.ratio)), self._regions(outcome.candidate, keep)
        patience, failures = _PATIENCE if work > _TINY_FLOPS else math.inf, 0
        while pending and self._screenings < budget and failures < patience and not self.out_of_time():
            pending.sort(key=lambda pieces: self.cost(outcome.candidate, _flat(pieces)))
            names = set(_flat(pieces := pending.pop()))
            if not self._worth_trying(names, outcome.candidate, least):
                continue
            lowered = self._screen_unless_missed(self._a_level_down(outcome.candidate, names))
            failures = 0 if lowered.ratio <= bar else failures + 1
            if lowered.ratio <= bar:
                outcome = lowered
                pending += [[left]] if (left := [name for name in names if name in outcome.candidate.raised]) else []
            elif len(pieces) > 1:
                pending += self._halves(pieces)
        return outcome

    def _a_level_down(self, candidate: Candidate, names: set[str]) -> Candidate:
        """FP32 products keep their FP32 sums, where those are cheap."""
        units, wide = self.space.units, {name for name in names if candidate.raised[name].precision == "fp32"}
        cheap = (node for node in units.group_of if node.name in wide and not units.planner.summers.is_widened(node))
        return candidate.lowered(names).plus(units.to_fp32_sums(cheap, "its sums need FP32, though its tensors do not"))

    def _screen_unless_missed(self, candidate: Candidate) -> Outcome:
        if known := self._missed.get(candidate):
            return known
        self._screenings += 1
        return self.screen(candidate.named("pruned"))

    def _regions(self, candidate: Candidate, keep: Candidate) -> list[list[list[str]]]:
        """Raised nodes by reason. Within each, the pieces that move together."""
        regions: dict[str, list[list[str]]] = defaultdict(list)
        units, retyped = self.space.units, candidate.retyped
        for members in units.members.values():
            names = [name_of(node) for node in members if node.name in retyped and node.name not in keep.raised]
            whole = all(node.graph is units.planner.model.graph and node.name in retyped for node in members)
            for piece in [names] if whole and names else [[name] for name in names]:
                regions[candidate.raised[piece[0]].reason].append(piece)
        summed = candidate.raised.keys() - retyped - keep.raised.keys()
        for products in units.summed.values():
            if piece := [name_of(node) for node in products if node.name in summed]:
                regions[candidate.raised[piece[0]].reason].append(piece)
        return list(regions.values())

    def _halves(self, pieces: list[list[str]]) -> list[list[list[str]]]:
        heavy = [piece for piece in pieces if self._has_heavy(piece)]
        if 0 < len(heavy) < len(pieces):
            return [heavy, [piece for piece in pieces if piece not in heavy]]
        return [pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]]

    def _worth_trying(self, names: set[str], candidate: Candidate, least: float) -> bool:
        """Small pieces would be judged by the chance of one sample's rounding, and save next to nothing."""
        share = 0.03 if self._has_heavy(list(names)) else 0.1
        return self.cost(candidate, names) > max(share * self.cost(candidate), least)

    def _has_heavy(self, names: list[str]) -> bool:
        return any(op_of(self.space.units.planner.by_name[name]) in HEAVY for name in names)

    def _note(self, candidate: Candidate, comparison: Comparison) -> Outcome:
        ratio = self.samples.ratio(comparison)
        self.outcomes.append(
            outcome := Outcome(candidate, ratio if ratio < math.inf else math.inf, spread=self._spread)
        )
        if not outcome.passed:
            self._missed[candidate] = outcome
        return outcome


def _flat(pieces: list[list[str]]) -> list[str]:
    return [name for piece in pieces for name in piece]
