"""The search in emulation: raise what the error is traced to until the gates are met, then lower what is not needed.

A plan is measured in one of three ways. A *check* emulates all samples, a *screening* only the hardest ones so far,
and a *trace* the very hardest, with the causes of its error.
"""

import math
from collections.abc import Collection, Sequence

from orchestrator.core.measurements import Comparison
from orchestrator.core.record import Progress
from orchestrator.search.accuracy.blame import Blame
from orchestrator.search.accuracy.costs import Costs, flops
from orchestrator.search.accuracy.emulator import Emulator
from orchestrator.search.accuracy.min_cut import Estimate, estimate_raises
from orchestrator.search.accuracy.regions import Region, has_heavy_node, one_level_lower, raised_regions
from orchestrator.search.accuracy.variations import with_cheap_sums
from orchestrator.search.budget import Budget
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.judged_samples import JudgedSamples
from orchestrator.search.margin import Margin
from orchestrator.search.plan_space import PlanSpace

AIM = 0.85
"""The share of what the margin allows that a plan aims at. The rest is for an engine that errs more than predicted."""
_AIM_BY_ROUND = (1, 0.95, 0.85, 0.7)
"""Each round aims lower, since the last one's plan met a sample that was harder than those it was made for."""
_LAST_RESORT_AIM = 0.5
_FAR_DEARER = 2

_MOST_RAISES = 14
_FIRST_ALLOWANCE = 0.02
"""The share of the whole model's cost in FP32 that the first raise may add. It doubles with every raise."""
_REAL_PROGRESS = 0.9
"""A raise that leaves more than this share of the error is not worth a pass of its own."""
_SCORING_SHARE = 0.5
"""The share of emulation's time during which every raise is scored on all samples."""

_PRUNING_FLOPS = 1e12
"""How much computing the screenings of all pruning may take, within `_FEWEST_` and `_MOST_SCREENINGS`."""
_FEWEST_SCREENINGS, _MOST_SCREENINGS = 4, 64
_FEW_SAMPLES = 16
_TINY_FLOPS = 1e8
"""A model below this is emulated so quickly that pruning need not save on passes."""
_PATIENCE = 6
"""Where screenings are scarce, pruning stops after this many regions in a row have turned out to be needed."""
_LEAST_SAVING = 0.01
"""The share of the whole model's cost in FP32 that lowering a region without products has to save."""
_LEAST_LIGHT_SHARE = 0.1
"""The same, of the plan's own cost."""


class EmulatedSearch:
    """Finds plans on the CPU, and remembers which samples are hard."""

    def __init__(
        self,
        space: PlanSpace,
        samples: JudgedSamples,
        emulator: Emulator,
        budget: Budget,
        progress: Progress,
        margin: Margin | None = None,
    ) -> None:
        self.space = space
        self.samples = samples
        self.emulator = emulator
        self.budget = budget
        self.progress = progress
        self.margin = margin or Margin()
        self.predicts = True
        """Whether it aims at the predicted engine. `stop_predicting` ends that for good."""
        self.time_share = 1.0
        """How much of the budget's time may pass before emulation has to stop."""
        self.outcomes: list[Outcome] = []
        """Of every plan that was checked, screened or traced."""
        self._misses: dict[Candidate, Outcome] = {}
        self._scored: dict[Candidate, Outcome] = {}
        """The raises that were checked, for the sake of a dataset gate."""
        self._hard_samples: list[int] = []
        """The hardest comes last."""
        self._spread = 1.0
        """That of the last plan which was checked. A few samples cannot tell their own."""
        self._screenings = 0
        """Those that pruning has used."""
        self._shapes: dict[str, list[int]] = {}
        """Those of the last trace. Before the first, no tensor's size is known."""
        self._costs: Costs | None = None

    def check(self, candidate: Candidate, *, predicts: bool | None = None) -> Outcome:
        """Emulate on every sample, and screen later plans on the one that did worst. By default, as `self.predicts`."""
        self.progress(f"emulating {candidate.label}")
        comparison = self.emulator.emulate(candidate, predicts=self.predicts if predicts is None else predicts)
        hardest = self.samples.hardest(comparison)
        self._hard_samples = [*(index for index in self._hard_samples if index != hardest), hardest]
        self._spread = self.samples.spread(comparison)
        return self._record(candidate, comparison)

    def screen(self, candidate: Candidate) -> Outcome:
        """Emulate on the samples that have been hardest so far."""
        self.progress(f"screening {candidate.label}")
        indices = sorted(self._hard_samples or [0])
        return self._record(candidate, self.emulator.screen(candidate, indices, predicts=self.predicts))

    def aim(self, outcome: Outcome) -> float:
        """The error ratio to aim at. It stays a third of the way above FP32's, which no plan could reach cheaply."""
        floor = self.margin.floor
        above_fp32 = min(floor + (1 - floor) / 3, 1.0)
        return max(AIM * self.margin.aim(outcome), above_fp32)

    def suffices(self, checked: Outcome) -> bool:
        """Whether a checked plan can be kept. It was made for a few samples, so it may lie a little above the aim."""
        return checked.ratio <= min(self.aim(checked) / math.sqrt(AIM), self.margin.aim(checked))

    def stop_predicting(self) -> None:
        """Aim at rounded tensors alone from now on, and forget the predicted outcomes.

        Where no plan is predicted to pass, one that passes in this way still has the best chance.
        """
        self.predicts = False
        self.margin.floor = 0.0
        self._misses.clear()
        self._scored.clear()
        self.outcomes.clear()

    def solve(self, start: Candidate, *, confirm: bool = True) -> Outcome:
        """The cheapest plan above `start` that passes on every sample, or else the last one tried.

        Call `check` first, so that a hard sample is known. Without `confirm`, passing on the hard samples is enough.
        """
        candidate = start
        checked: Outcome | None = None
        modest: Outcome | None = None  # The first plan that leaves the margin, though it lies above the aim.
        for aim_share in _AIM_BY_ROUND:
            raised = self._raise_until(candidate, aim_share)
            if not raised.passed and not self._out_of_time():  # The blame has led nowhere, so prune down from the top.
                raised = self.screen(raised.candidate.plus(self.space.units.everything()).named("everything in FP32"))
            pruned = self._prune(raised, start, aim_share) if raised.passed else raised
            if pruned.passed and not confirm:
                return pruned
            candidate = pruned.candidate
            is_stuck = checked is not None and checked.passed and checked.candidate == candidate
            checked = self.check(candidate.named("the result"))
            if not self.suffices(checked) and (scored := self._scored.get(raised.candidate)) and self.suffices(scored):
                return scored  # Pruning went by an estimate of the score, which has proved wrong.
            if self.suffices(checked) or is_stuck or self._out_of_time():
                return self._unless_far_dearer(checked, modest)
            if modest is None and self.margin.holds(checked):
                modest = checked
        if modest or (checked and checked.passed):
            assert checked is not None
            return self._unless_far_dearer(checked, modest)
        return self.check(self._raise_until(candidate, _LAST_RESORT_AIM).candidate.named("the result, unpruned"))

    def corrections(self, candidate: Candidate, factors: Sequence[float]) -> list[Candidate]:
        """For each factor, the cheapest plan that is estimated to shrink the error of the candidate's engine by it.

        Only the candidate is emulated, and always with what kernels lose, since that is part of an engine's error.
        """
        _, blame = self._trace(candidate, predicts=True)
        if blame.broken is not None:
            return [self._around_broken_node(candidate.named("by sensitivity"), blame.broken)]
        estimates = estimate_raises(self.space.units, self.space.plan(candidate), blame)
        if not estimates:
            return []
        corrected = [candidate.plus(_cheapest_within(estimates, factor).raised) for factor in factors]
        return list(dict.fromkeys(corrected))

    def cost(self, candidate: Candidate, names: Collection[str] | None = None) -> float:
        """The estimated time that the candidate's raised nodes add, or that those of them in `names` do."""
        choices = candidate.raised if names is None else {name: candidate.raised[name] for name in names}
        return self._cost_model().of(choices)

    def with_cheap_sums(self, candidate: Candidate, reason: str) -> Candidate:
        """The candidate with FP32 accumulation wherever that costs little."""
        return with_cheap_sums(self._cost_model(), self.space.units, self.space.plan(candidate), candidate, reason)

    def _unless_far_dearer(self, last: Outcome, modest: Outcome | None) -> Outcome:
        """Of two checked plans. Where a little less error costs so much, the later rounds have chased chance."""
        if modest is None:
            return last
        is_far_dearer = self.cost(last.candidate) > _FAR_DEARER * self.cost(modest.candidate)
        return modest if is_far_dearer or not self.margin.holds(last) else last

    def _raise_until(self, candidate: Candidate, aim_share: float) -> Outcome:
        """Trace and raise in turns, until the error is within that share of the aim. Returns the last outcome."""
        allowance = _FIRST_ALLOWANCE
        for _ in range(_MOST_RAISES):
            outcome, blame = self._trace(candidate, predicts=self.predicts)
            outcome = self._scored.get(candidate, outcome)
            aim = aim_share * self.aim(outcome)
            if outcome.ratio <= aim or self._out_of_time():
                break
            raised = self._raise_once(outcome.candidate, blame, aim / outcome.ratio, allowance)
            if raised == candidate:
                break
            candidate, allowance = raised, 2 * allowance
            # Most of an output may not count for its score, as a detector's empty cells do not. So the traced error
            # can stay high long after the score is mended.
            if self.samples.score_is_missed and not self.budget.has_used(_SCORING_SHARE * self.time_share):
                scored = self._scored[candidate] = self.check(candidate.named("by sensitivity"))
                if scored.ratio <= aim_share * self.aim(scored):
                    return scored
        return outcome

    def _raise_once(self, candidate: Candidate, blame: Blame, factor: float, allowance: float) -> Candidate:
        """A step towards `factor` times the error, which tries to cost at most `allowance` of the whole model.

        Blame is an estimate, so large steps are taken only after small ones have been measured.
        """
        if blame.broken is not None:
            return self._around_broken_node(candidate, blame.broken)
        estimates = estimate_raises(self.space.units, self.space.plan(candidate), blame)
        if not estimates:
            return candidate
        enough = _cheapest_within(estimates, factor**1.2 * 0.98)  # A little beyond, to save another trace.
        useful = [estimate for estimate in estimates if estimate.error < _REAL_PROGRESS] or estimates[-1:]
        limit = allowance * self._cost_of_everything()
        affordable = [estimate for estimate in useful if estimate.cost <= limit]
        modest = affordable[-1] if affordable else useful[0]
        return candidate.plus(min(enough, modest, key=lambda estimate: estimate.cost).raised)

    def _around_broken_node(self, candidate: Candidate, broken: str) -> Candidate:
        """The candidate with the node that gave NaN in FP32, and its readers too."""
        units = self.space.units
        node = next(node for node in units.nodes if node.name == broken)
        readers = [reader for value in node.outputs for reader in units.readers(value)]
        reason = f"{broken} gave NaN, infinity or another shape"
        return candidate.plus(units.to_fp32(units.holding([node, *readers]), reason))

    def _prune(self, best: Outcome, keep: Candidate, aim_share: float) -> Outcome:
        """Lower the costliest regions of a passing plan again, and then halves of those that turn out to be needed."""
        units = self.space.units
        work = sum(flops(node, self._shapes) for node in units.nodes)
        is_tiny = work <= _TINY_FLOPS
        least_saving = 0.0 if is_tiny else _LEAST_SAVING * self._cost_of_everything()

        count = len(self.samples.all_labels)
        if count <= _FEW_SAMPLES and work * count < _PRUNING_FLOPS / 25:  # Every screening can afford all samples.
            hardest = self._hard_samples[-1]
            self._hard_samples = [*(index for index in range(count) if index != hardest), hardest]
            best = self.screen(best.candidate)
        affordable = _PRUNING_FLOPS // max(work * len(self._hard_samples), 1)
        most_screenings = min(_MOST_SCREENINGS, max(_FEWEST_SCREENINGS, affordable))
        patience = math.inf if is_tiny or most_screenings == _MOST_SCREENINGS else _PATIENCE
        most_error = min(1.0, max(aim_share * self.aim(best), best.ratio))

        pending = raised_regions(units, best.candidate, keep)
        failures = 0
        if most_screenings == _MOST_SCREENINGS:  # They are cheap, so earlier rounds do not count against this one.
            self._screenings = 0
        while pending and self._screenings < most_screenings and failures < patience and not self._out_of_time():
            pending.sort(key=lambda region: self.cost(best.candidate, region.nodes))
            region = pending.pop()
            if not self._is_worth_lowering(region, best.candidate, least_saving):
                continue
            lowered = self._screen_unless_missed(one_level_lower(units, best.candidate, set(region.nodes)))
            if lowered.ratio > most_error:
                failures += 1
                pending += region.halves(units)
                continue
            best, failures = lowered, 0
            # Products that went down by one level may go down by another.
            if still_raised := [name for name in region.nodes if name in best.candidate.raised]:
                pending += raised_regions(units, _only(best.candidate, still_raised), keep)
        return best

    def _is_worth_lowering(self, region: Region, candidate: Candidate, least_saving: float) -> bool:
        """Any product is. A few light nodes would be judged by the chance of rounding, and save next to nothing."""
        if has_heavy_node(self.space.units, region.nodes):
            return True
        return self.cost(candidate, region.nodes) > max(_LEAST_LIGHT_SHARE * self.cost(candidate), least_saving)

    def _screen_unless_missed(self, candidate: Candidate) -> Outcome:
        if candidate in self._misses:
            return self._misses[candidate]
        self._screenings += 1
        return self.screen(candidate.named("pruned"))

    def _trace(self, candidate: Candidate, *, predicts: bool) -> tuple[Outcome, Blame]:
        self.progress(f"tracing the error with {len(candidate.raised)} nodes raised")
        hardest = self._hard_samples[-1] if self._hard_samples else 0
        traced = self.emulator.trace(candidate, hardest, predicts=predicts)
        self._shapes, self._costs = traced.blame.shapes, None
        return self._record(candidate.named("by sensitivity"), traced.comparison), traced.blame

    def _record(self, candidate: Candidate, comparison: Comparison) -> Outcome:
        ratio = self.samples.ratio(comparison)
        outcome = Outcome(candidate, math.inf if math.isnan(ratio) else ratio, spread=self._spread)
        self.outcomes.append(outcome)
        if not outcome.passed:
            self._misses[candidate] = outcome
        return outcome

    def _cost_model(self) -> Costs:
        if self._costs is None:
            self._costs = Costs(self.space.units, self._shapes)
        return self._costs

    def _cost_of_everything(self) -> float:
        return self.cost(Candidate(self.space.units.everything()))

    def _out_of_time(self) -> bool:
        return self.budget.out_of_time(self.time_share)


def _only(candidate: Candidate, names: Collection[str]) -> Candidate:
    return Candidate({name: candidate.raised[name] for name in names})


def _cheapest_within(estimates: Sequence[Estimate], factor: float) -> Estimate:
    """The cheapest estimate that leaves at most `factor` times the error, or else the most accurate."""
    return next((estimate for estimate in estimates if estimate.error <= factor), estimates[-1])
