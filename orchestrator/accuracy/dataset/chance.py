"""Tests whether labels belong to the reference's answers, by scoring those answers against other pairings too.

Labels that are paired wrongly give the reference and every candidate the same poor score, so no loss would ever show.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.accuracy.dataset.builtin import confusions
from orchestrator.accuracy.dataset.mean_ap import answers
from orchestrator.accuracy.dataset.measure import Measure
from orchestrator.accuracy.dataset.mispairing import Confusion, is_shifted, renumbering, stray_label, tail_is_shifted
from orchestrator.accuracy.dataset.samples import BOXES, Sample, SampleReader
from orchestrator.accuracy.detections.boxes import Found
from orchestrator.core.errors import InputError
from orchestrator.core.measurements import Baseline
from orchestrator.recipe.acceptance import DatasetMetric
from orchestrator.samples.labels.store import Label
from orchestrator.samples.store import Tensors

_FEW_CLASSES = 32
"""Up to so many, trying a sample with every class costs little, and any number of shuffles then costs no more."""
_MOST_CLASS_SAMPLES, _MOST_OTHER_SAMPLES = 2000, 100
_LEAST_SHUFFLES, _MOST_SHUFFLES, _SHUFFLED_SAMPLES = 10, 100, 4000
_SIGMAS = 5
"""At 3, one shuffled table in a few hundred would pass by luck."""
_LEAST_WINS = 3
"""Among a thousand classes no shuffle may score at all, and one or two lucky samples must not pass for a pairing."""

_Pairing = Mapping[int, int]
"""From the number of a sample to that of the sample whose label it gets."""
_Results = dict[int, list[Any]]
"""By the number of the sample."""


def baseline(
    metric: DatasetMetric, samples: SampleReader | Sequence[Sample], labels: Sequence[Label], base: Path
) -> Baseline:
    """The same inputs always give the same result. A large set is judged by a random part of it."""
    with np.errstate(all="ignore"):
        return _Trials(metric, samples, labels, base).baseline()


class _Trials:
    def __init__(
        self, metric: DatasetMetric, samples: SampleReader | Sequence[Sample], labels: Sequence[Label], base: Path
    ) -> None:
        self._metric, self._samples, self._labels, self._base = metric, samples, labels, base
        self._measure = Measure(metric, base)
        self._sign = 1 if metric.direction == "higher" else -1
        self._random = np.random.default_rng(0)
        self._keys = [label.key for label in labels]
        self._single = all(label.is_single for label in labels)
        self._classes = self._single and (not metric.is_code or len(set(self._keys)) <= _FEW_CLASSES)
        self._known: dict[tuple[int, Hashable], list[Any]] = {}
        # What `aggregate` returns may grow with the set, and could then not be held against a limit.
        most = len(labels) if metric.aggregate else _MOST_CLASS_SAMPLES if self._classes else _MOST_OTHER_SAMPLES
        self._chosen: list[int] = sorted(self._random.permutation(len(labels))[:most].tolist())

    def baseline(self) -> Baseline:
        [own] = self._run([{index: index for index in self._chosen}])
        reference = self._score(own)
        if not math.isfinite(reference):
            return Baseline()
        trials = self._attempt(self._shuffled) or []
        ignores_labels = self._attempt(lambda: self._ignores_labels(reference))
        if not trials or ignores_labels:
            trials = self._attempt(lambda: self._scrambled(reference)) or trials
        scores = self._attempt(lambda: list(map(self._score, trials))) or []
        scores = [score for score in scores if math.isfinite(score)]
        confusion = self._attempt(self._confusion) or Counter()
        given = {answer for _, answer in confusion}
        return Baseline(
            reference=reference,
            chance=statistics.fmean(scores) if scores else None,
            beats_chance=not scores or self._beats(own, reference, trials, scores),
            constant=None if ignores_labels else self._attempt(self._constant),
            renumbering=renumbering(confusion),
            stray_label=stray_label(confusion),
            row_shift=self._attempt(lambda: self._row_shift(own, reference, trials)),
            one_answer=len(given) == 1 and len(self._chosen) > 1 and not self._metric.is_map,
        )

    def _attempt(self, trial: Callable[[], Any]) -> Any:
        """None where the metric refuses made-up pairs, such as an output with the label of a longer sample."""
        try:
            return trial()
        except InputError:
            self._measure = Measure(self._metric, self._base)
            return None

    def _run(self, pairings: Sequence[_Pairing]) -> list[_Results]:
        """Reads each sample once for all pairings, and measures no pair of a sample and a label twice."""
        found: list[_Results] = [{} for _ in pairings]
        for index in self._chosen:
            for results, pairing in zip(found, pairings, strict=True):
                other = pairing[index]
                key = (index, self._keys[other])
                if key not in self._known:
                    name, inputs, outputs, *_ = self._samples[index]
                    self._known[key] = self._measure.results(name, outputs, inputs, self._labels[other])
                results[index] = self._known[key]
        return found

    def _score(self, results: _Results) -> float:
        return self._measure.score([row for rows in results.values() for row in rows])

    def _merit(self, rows: Sequence[Any]) -> float:
        """One sample's score, such that more is better. Not for `aggregate`, which needs a set."""
        return self._sign * self._measure.score(rows)

    def _shuffled(self) -> list[_Results]:
        """Each sample with another one's label of the same shape. Empty where that changes too little."""
        groups = defaultdict(list)
        for index in self._chosen:
            groups[getattr(self._labels[index].value, "shape", ())].append(index)
        varied = [group for group in groups.values() if len({self._keys[index] for index in group}) > 1]
        if 2 * sum(map(len, varied)) < len(self._chosen):
            return []
        count = _LEAST_SHUFFLES
        if self._classes and not self._metric.aggregate:
            count = int(np.clip(_SHUFFLED_SAMPLES // len(self._chosen), _LEAST_SHUFFLES, _MOST_SHUFFLES))
        pairings = []
        for _ in range(count):
            pairing = {index: index for index in self._chosen}
            for group in varied:
                ring = self._random.permutation(group).tolist()
                pairing.update(zip(ring, [*ring[1:], ring[0]], strict=True))
            pairings.append(pairing)
        return self._run(pairings)

    def _ignores_labels(self, reference: float) -> bool:
        """Whether a user's function scores the same without labels, as one that compares outputs with inputs does."""
        if not self._metric.is_code:
            return False
        results = {}
        for index in self._chosen:
            name, inputs, outputs, *_ = self._samples[index]
            results[index] = self._measure.results(name, outputs, inputs, Label(None))
        return self._score(results) == reference

    def _scrambled(self, reference: float) -> list[_Results]:
        """For labels that cannot be shuffled, such as those of one class: each output's values in random order."""
        trials: list[_Results] = [{} for _ in range(_LEAST_SHUFFLES)]
        for index in self._chosen:
            name, inputs, outputs, *_ = self._samples[index]
            for results in trials:
                results[index] = self._measure.results(name, self._scramble(outputs), inputs, self._labels[index])
        # An output with one value has no other order.
        return [] if all(self._score(results) == reference for results in trials) else trials

    def _scramble(self, outputs: Tensors) -> Tensors:
        return {name: self._random.permutation(array.ravel()).reshape(array.shape) for name, array in outputs.items()}

    def _beats(self, own: _Results, reference: float, trials: Sequence[_Results], scores: Sequence[float]) -> bool:
        """A small set can prove nothing by statistics, so being half way from chance to perfect is enough too."""
        chance = statistics.fmean(scores)
        lead = self._sign * (reference - chance)
        if lead <= 0 or math.isclose(reference, chance):
            return False
        if self._is_half_way(reference, chance):
            return True
        if lead < _SIGMAS * statistics.pstdev(scores) or any(self._sign * (each - reference) > 0 for each in scores):
            return False
        if self._metric.aggregate:
            return True
        wins = 0
        for index, rows in own.items():
            wins += self._merit(rows) > self._merit([row for results in trials for row in results[index]])
        return wins >= min(_LEAST_WINS, len(own))

    def _is_half_way(self, score: float, start: float) -> bool:
        """Whether `score` covers half the way from `start` to the best: no error, or a share of 1 or of 100%."""
        ends = (0, 1, 100) if self._sign > 0 else (0,)
        best = next((end for end in ends if self._sign * (end - score) >= 0), None)
        return best is not None and round(abs(best - start) - 2 * abs(best - score), 9) >= 0

    def _constant(self) -> float | None:
        """The score of always giving the answer to a sample of the most common class."""
        common = Counter(self._keys[index] for index in self._chosen).most_common()
        if not self._classes or len(common) < 2:
            return None
        scores = []
        # Several are tried, since the reference may be wrong about one.
        for source in [index for index in self._chosen if self._keys[index] == common[0][0]][:3]:
            name, inputs, outputs, *_ = self._samples[source]
            by_class = {
                key: self._measure.results(name, outputs, inputs, self._labels[index])
                for key, index in self._examples().items()
            }
            scores.append(self._score({index: by_class[self._keys[index]] for index in self._chosen}))
        return max(filter(math.isfinite, scores), key=lambda score: self._sign * score, default=None)

    def _examples(self) -> dict[Hashable, int]:
        """One sample of each class."""
        return {self._keys[index]: index for index in self._chosen}

    def _confusion(self) -> Confusion:
        """For a user's function, a sample's answer is the class that it scores best with."""
        found: Confusion = Counter()
        if self._metric.is_map:
            for index in self._chosen:
                if objects := self._labels[index].objects:
                    found.update(answers(Found.from_rows(self._samples[index].reference[BOXES]), objects))
        elif not self._metric.is_code:
            for index in self._chosen:
                output = self._samples[index].reference[self._metric.output or ""]
                found.update(confusions(output, self._labels[index], self._metric))
        elif self._classes and not self._metric.aggregate:
            examples = list(self._examples().values())
            trials = self._run([dict.fromkeys(self._chosen, example) for example in examples])
            for index in self._chosen:
                merits = [self._merit(results[index]) for results in trials]
                best = [example for example, merit in zip(examples, merits, strict=True) if merit == max(merits)]
                if len(best) == 1:
                    found[self._labels[index].value, self._labels[best[0]].value] += 1
        return found

    def _row_shift(self, own: _Results, reference: float, trials: Sequence[_Results]) -> int | None:
        """By how many rows of their table the labels lie too far down, if they do. Negative for too far up."""
        order = sorted(range(len(self._labels)), key=lambda index: self._labels[index].row)
        places = [place for place, index in enumerate(order) if index in own]
        shifts = [shift for shift in ((1, -1, 2, -2, 3, -3) if self._single else (1, -1)) if abs(shift) < len(order)]
        pairings = [{order[at]: order[(at + shift) % len(order)] for at in places} for shift in shifts]
        luck = self._luck(own, trials)
        for shift, shifted in zip(shifts, self._run(pairings), strict=True):
            if self._metric.aggregate:
                score = self._score(shifted)
                if self._sign * (score - reference) > 0 and self._is_half_way(score, reference):
                    return shift
                continue
            before = [self._merit(own[order[at]]) for at in places]
            after = [self._merit(shifted[order[at]]) for at in places]
            wrapped = [not 0 <= at + shift < len(order) for at in places]
            if is_shifted(before, after, wrapped):
                return shift
            if luck is not None:
                right, hits = max(before), []
                for at, old, new, beyond in zip(places, before, after, wrapped, strict=True):
                    if not beyond and self._keys[order[at]] != self._keys[order[at + shift]]:
                        hits.append((old == right, new == right))
                if tail_is_shifted(hits, luck):
                    return shift
        return None

    def _luck(self, own: _Results, trials: Sequence[_Results]) -> float | None:
        """How often a shuffle makes a wrong answer right. None unless each answer is simply right or wrong."""
        if self._metric.aggregate or not (self._classes and trials):
            return None
        merits = {index: self._merit(rows) for index, rows in own.items()}
        if len(set(merits.values())) != 2:
            return None
        right = max(merits.values())
        wrong = [index for index, merit in merits.items() if merit != right][:_MOST_OTHER_SAMPLES]
        return statistics.fmean(self._merit(results[index]) == right for results in trials for index in wrong)
