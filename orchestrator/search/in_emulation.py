"""The search in emulation: raise what the error is traced to until the gate is met, then lower what is not needed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.core.measurements import Comparison
from orchestrator.core.record import Progress
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.values import name_of, op_of
from orchestrator.search.blame import Blame
from orchestrator.search.budget import Budget
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.costs import flops, node_cost, unit_costs
from orchestrator.search.evaluator import Evaluator
from orchestrator.search.min_cut import Estimate, estimate_raises
from orchestrator.search.plan_space import PlanSpace
from orchestrator.search.tracer import JudgedSamples

AIM = 0.85
"""Of the thresholds. The rest is room for validation samples that differ from the calibration samples."""
_MOST_RAISES = 14
_FIRST_ALLOWANCE = 0.02  # of what the whole model costs in FP32; it doubles with every step
_PRUNING_FLOPS = 2e12


@dataclass
class EmulatedSearch:
    space: PlanSpace
    samples: JudgedSamples
    evaluator: Evaluator
    budget: Budget
    progress: Progress
    time_share: float = 1.0
    """How much of the budget's time may pass before emulation has to stop."""
    outcomes: list[Outcome] = field(default_factory=list)
    """Of every plan that was emulated, on one sample or on all."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
    _hard: list[int] = field(default_factory=list)
    _screenings: int = 0

    def out_of_time(self) -> bool:
        return self.budget.out_of_time(self.time_share)

    def check(self, candidate: Candidate) -> Outcome:
        """Emulate on every sample, and screen later plans on the one that did worst."""
        self.progress(f"emulating {candidate.label}")
        comparison = self.evaluator.emulate(candidate)
        hardest = self.samples.hardest(comparison)
        self._hard = [*(index for index in self._hard if index != hardest), hardest]
        return self._note(candidate, comparison)

    def screen(self, candidate: Candidate) -> Outcome:
        self.progress(f"screening {candidate.label}")
        return self._note(candidate, self.evaluator.screen(candidate, sorted(self._hard)))

    def solve(self, start: Candidate) -> Outcome:
        """The cheapest plan found that passes on every sample; failing that, the last one tried. Follows a `check`."""
        current = start
        for _ in range(3):
            reached = [*self.raise_until(current, AIM)][-1]
            if reached.ratio > 1 and not self.out_of_time():
                reached = self.screen(reached.candidate.plus(self.space.units.everything()).named("everything in FP32"))
            current = self._prune(reached, start).candidate
            result = self.check(current.named("the result"))
            if result.ratio <= 1 or self.out_of_time():
                return result
        return self.check([*self.raise_until(current, AIM / 2)][-1].candidate.named("the result, unpruned"))

    def raise_until(self, candidate: Candidate, aim: float) -> Iterator[Outcome]:
        """Ever more precise plans, beginning with the given one, until one's error is `aim` of the thresholds."""
        for count in range(_MOST_RAISES):
            self.progress(f"tracing the error with {len(candidate.raised)} nodes raised")
            traced = self.evaluator.trace(candidate, self._hard[-1])
            self.shapes = traced.blame.shapes
            yield (outcome := self._note(candidate.named("by sensitivity"), traced.comparison))
            if outcome.ratio <= aim or self.out_of_time():
                return
            better = self._raise_more(outcome, traced.blame, aim, _FIRST_ALLOWANCE * 2**count)
            if better == candidate:
                return
            candidate = better

    def cost(self, names: Sequence[str]) -> float:
        nodes = self.space.units.planner.by_name
        return sum(node_cost(nodes[name], self.shapes) for name in names if name in nodes)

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
        limit = allowance * sum(unit_costs(self.space.units, self.shapes).values())
        enough = next((estimate for estimate in estimates if estimate.error <= wanted * 0.9), estimates[-1])
        affordable = [estimate for estimate in estimates if estimate.cost <= limit and estimate.error < 0.9]
        modest = (
            affordable[-1]
            if affordable
            else next((estimate for estimate in estimates if estimate.error < 0.9), estimates[-1])
        )
        return min(enough, modest, key=lambda estimate: estimate.cost)

    def _prune(self, outcome: Outcome, keep: Candidate) -> Outcome:
        """Try to lower the most costly regions again, and then halves of those that turn out to be needed."""
        if outcome.ratio > 1:
            return outcome
        work = sum(flops(node, self.shapes) for node in self.space.units.nodes)
        if work * len(self.samples.labels) < _PRUNING_FLOPS / 50 and len(self.samples.labels) <= 16:
            self._hard = [*(i for i in range(len(self.samples.labels)) if i != self._hard[-1]), self._hard[-1]]
            outcome = self.screen(outcome.candidate)
        budget = min(64, max(4, _PRUNING_FLOPS // max(work * len(self._hard), 1)))
        bar, pending = min(1.0, max(AIM, outcome.ratio)), self._regions(outcome.candidate, keep)
        while pending and self._screenings < budget and not self.out_of_time():
            pending.sort(key=lambda pieces: self.cost(_flat(pieces)))
            names = set(_flat(pieces := pending.pop()))
            if not self._worth_trying(names, outcome.candidate):
                continue
            lowered = self._screen_unless_missed(outcome.candidate.lowered(names))
            if lowered.ratio <= bar:
                outcome = lowered
            elif len(pieces) > 1:
                pending += self._halves(pieces)
        return outcome

    def _screen_unless_missed(self, candidate: Candidate) -> Outcome:
        missed = (outcome for outcome in self.outcomes if outcome.ratio > 1 and outcome.candidate == candidate)
        if known := next(missed, None):
            return known
        self._screenings += 1
        return self.screen(candidate.named("pruned"))

    def _regions(self, candidate: Candidate, keep: Candidate) -> list[list[list[str]]]:
        """Raised nodes by reason. Within each, the pieces that move together."""
        regions: dict[str, list[list[str]]] = defaultdict(list)
        main = self.space.units.planner.model.graph
        for members in self.space.units.members.values():
            names = [
                name_of(node) for node in members if node.name in candidate.raised and node.name not in keep.raised
            ]
            whole = all(node.graph is main and candidate.raised.get(name_of(node)) for node in members)
            for piece in [names] if whole and names else [[name] for name in names]:
                regions[candidate.raised[piece[0]].reason].append(piece)
        return list(regions.values())

    def _halves(self, pieces: list[list[str]]) -> list[list[list[str]]]:
        heavy = [piece for piece in pieces if self._has_heavy(piece)]
        if 0 < len(heavy) < len(pieces):
            return [heavy, [piece for piece in pieces if piece not in heavy]]
        return [pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]]

    def _worth_trying(self, names: set[str], candidate: Candidate) -> bool:
        """Small pieces would be judged by the chance of one sample's rounding, and save next to nothing."""
        share = 0.03 if self._has_heavy(list(names)) else 0.1
        return self.cost(list(names)) > share * self.cost(list(candidate.raised))

    def _has_heavy(self, names: list[str]) -> bool:
        return any(op_of(self.space.units.planner.by_name[name]) in HEAVY for name in names)

    def _note(self, candidate: Candidate, comparison: Comparison) -> Outcome:
        ratio = self.samples.ratio(comparison)
        self.outcomes.append(Outcome(candidate, ratio if math.isfinite(ratio) else math.inf))
        return self.outcomes[-1]


def _flat(pieces: list[list[str]]) -> list[str]:
    return [name for piece in pieces for name in piece]
