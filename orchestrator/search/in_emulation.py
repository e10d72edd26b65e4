"""The search in emulation: raise what the error is traced to until the gate is met, then lower what is not needed."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.core.measurements import Comparison
from orchestrator.core.record import Progress
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.values import name_of, op_of
from orchestrator.search.blame import Blame
from orchestrator.search.candidate import Proposal
from orchestrator.search.costs import flops, node_cost, unit_costs
from orchestrator.search.min_cut import Rung, ladder
from orchestrator.search.plan_space import Workbench
from orchestrator.search.tracer import Exam, Traced

AIM = 0.85
"""Of the thresholds. The rest is room for validation samples that differ from the calibration samples."""
_MOST_STEPS = 14
_FIRST_ALLOWANCE = 0.02  # of what the whole model costs in FP32; it doubles with every step
_PRUNING_FLOPS = 2e12


class Emulator(Protocol):
    def emulate(self, proposal: Proposal) -> Comparison:
        """On every sample."""

    def screen(self, proposal: Proposal, indices: Sequence[int]) -> Comparison: ...

    def trace(self, proposal: Proposal, index: int) -> Traced: ...


@dataclass(frozen=True)
class Step:
    label: str
    proposal: Proposal
    ratio: float


@dataclass
class Descent:
    bench: Workbench
    exam: Exam
    emulator: Emulator
    progress: Progress
    deadline: float
    steps: list[Step] = field(default_factory=list)
    """Every plan that was emulated, on one sample or on all."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
    _hard: list[int] = field(default_factory=list)
    _trials: int = 0

    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def check(self, label: str, proposal: Proposal) -> Step:
        """Emulate on every sample, and screen later plans on the one that did worst."""
        self.progress(f"emulating {label}")
        comparison = self.emulator.emulate(proposal)
        hardest = self.exam.hardest(comparison)
        self._hard = [*(index for index in self._hard if index != hardest), hardest]
        return self._note(label, proposal, comparison)

    def screen(self, label: str, proposal: Proposal) -> Step:
        self.progress(f"screening {label}")
        return self._note(label, proposal, self.emulator.screen(proposal, sorted(self._hard)))

    def solve(self, start: Proposal) -> Step:
        """The cheapest plan found that passes on every sample; failing that, the last one tried. Follows a `check`."""
        current = start
        for _ in range(3):
            reached = [*self.climb(current, AIM)][-1]
            if reached.ratio > 1 and not self.out_of_time():
                reached = self.screen("everything in FP32", reached.proposal.plus(self.bench.units.everything()))
            current = self._prune(reached, start).proposal
            result = self.check("the result", current)
            if result.ratio <= 1 or self.out_of_time():
                return result
        return self.check("the result, unpruned", [*self.climb(current, AIM / 2)][-1].proposal)

    def climb(self, proposal: Proposal, aim: float) -> Iterator[Step]:
        """Ever more precise plans, beginning with the given one, until one's error is `aim` of the thresholds."""
        for count in range(_MOST_STEPS):
            self.progress(f"tracing the error with {len(proposal.raised)} nodes raised")
            traced = self.emulator.trace(proposal, self._hard[-1])
            self.shapes = traced.blame.shapes
            yield (step := self._note("by sensitivity", proposal, traced.comparison))
            if step.ratio <= aim or self.out_of_time():
                return
            better = self._raise_more(step, traced.blame, aim, _FIRST_ALLOWANCE * 2**count)
            if better.identity() == proposal.identity():
                return
            proposal = better

    def cost(self, names: Sequence[str]) -> float:
        return sum(node_cost(self.bench.units.planner.by_name[name], self.shapes) for name in names)

    def _raise_more(self, step: Step, blame: Blame, aim: float, allowance: float) -> Proposal:
        units, proposal = self.bench.units, step.proposal
        if blame.broken is not None:
            node = next(node for node in units.nodes if node.name == blame.broken)
            around = [node, *(reader for value in node.outputs for reader in units.readers(value))]
            reason = f"{blame.broken} gave NaN, infinity or another shape"
            return proposal.plus(units.to_fp32(filter(None, map(units.of, around)), reason))
        rungs = ladder(units, self.bench.plan(proposal), blame)
        return proposal.plus(self._pick(rungs, aim / step.ratio, allowance).raised) if rungs else proposal

    def _pick(self, rungs: list[Rung], wanted: float, allowance: float) -> Rung:
        """Blame is an estimate, so large steps are taken only after small ones have been measured."""
        limit = allowance * sum(unit_costs(self.bench.units, self.shapes).values())
        enough = next((rung for rung in rungs if rung.error <= wanted * 0.9), rungs[-1])
        affordable = [rung for rung in rungs if rung.cost <= limit and rung.error < 0.9]
        modest = affordable[-1] if affordable else next((rung for rung in rungs if rung.error < 0.9), rungs[-1])
        return min(enough, modest, key=lambda rung: rung.cost)

    def _prune(self, step: Step, keep: Proposal) -> Step:
        """Try to lower the dearest regions again, and then halves of those that turn out to be needed."""
        if step.ratio > 1:
            return step
        work = sum(flops(node, self.shapes) for node in self.bench.units.nodes)
        if work * len(self.exam.labels) < _PRUNING_FLOPS / 50 and len(self.exam.labels) <= 16:
            self._hard = [*(i for i in range(len(self.exam.labels)) if i != self._hard[-1]), self._hard[-1]]
            step = self.screen(step.label, step.proposal)
        budget = min(64, max(4, _PRUNING_FLOPS // max(work * len(self._hard), 1)))
        bar, pending = min(1.0, max(AIM, step.ratio)), self._regions(step.proposal, keep)
        while pending and self._trials < budget and not self.out_of_time():
            pending.sort(key=lambda pieces: self.cost(_flat(pieces)))
            names = set(_flat(pieces := pending.pop()))
            if not self._worth_trying(names, step.proposal):
                continue
            rest = {name: choice for name, choice in step.proposal.raised.items() if name not in names}
            trial = self._screen_unless_missed(step.proposal.model_copy(update={"raised": rest}))
            if trial.ratio <= bar:
                step = trial
            elif len(pieces) > 1:
                pending += self._halves(pieces)
        return step

    def _screen_unless_missed(self, proposal: Proposal) -> Step:
        missed = (step for step in self.steps if step.ratio > 1 and step.proposal.identity() == proposal.identity())
        if known := next(missed, None):
            return known
        self._trials += 1
        return self.screen("pruned", proposal)

    def _regions(self, proposal: Proposal, keep: Proposal) -> list[list[list[str]]]:
        """Raised nodes by reason. Within each, the pieces that move together."""
        regions: dict[str, list[list[str]]] = defaultdict(list)
        main = self.bench.units.planner.model.graph
        for members in self.bench.units.members.values():
            names = [name_of(node) for node in members if node.name in proposal.raised and node.name not in keep.raised]
            whole = all(node.graph is main and proposal.raised.get(name_of(node)) for node in members)
            for piece in [names] if whole and names else [[name] for name in names]:
                regions[proposal.raised[piece[0]].reason].append(piece)
        return list(regions.values())

    def _halves(self, pieces: list[list[str]]) -> list[list[list[str]]]:
        heavy = [piece for piece in pieces if self._has_heavy(piece)]
        if 0 < len(heavy) < len(pieces):
            return [heavy, [piece for piece in pieces if piece not in heavy]]
        return [pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]]

    def _worth_trying(self, names: set[str], proposal: Proposal) -> bool:
        """Small pieces would be judged by the chance of one sample's rounding, and save next to nothing."""
        share = 0.03 if self._has_heavy(list(names)) else 0.1
        return self.cost(list(names)) > share * self.cost(list(proposal.raised))

    def _has_heavy(self, names: list[str]) -> bool:
        return any(op_of(self.bench.units.planner.by_name[name]) in HEAVY for name in names)

    def _note(self, label: str, proposal: Proposal, comparison: Comparison) -> Step:
        ratio = self.exam.ratio(comparison)
        self.steps.append(Step(label, proposal, ratio if math.isfinite(ratio) else math.inf))
        return self.steps[-1]


def _flat(pieces: list[list[str]]) -> list[str]:
    return [name for piece in pieces for name in piece]
