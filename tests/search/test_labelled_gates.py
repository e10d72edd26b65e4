"""Scores that only the whole set shows, and that follow the traced error loosely."""

import random
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from orchestrator.core.measurements import Comparison, DatasetScore, OutputError
from orchestrator.search.judged_samples import JudgedSamples
from orchestrator.search.score_curve import Point, ScoreCurve
from tests.search.scripted import Script, rounding


@dataclass
class Labelled(Script):
    """`emulated` is the relative error, and `loss` that of the score, in multiples of its limit."""

    loss: object = None
    parallel_builds: int = 0
    scored: list = field(default_factory=list)

    def samples(self):
        return JudgedSamples(Path(), Path(), ["only"], {}, Path(), labelled=["y"])

    def screen(self, one, indices, predicts):
        return Comparison(outputs={"y": OutputError(metrics={"rel_l2": self.emulated(one)})}, samples=1)

    def emulate(self, one, predicts):
        self.now += self.emulation_seconds
        self.scored.append(set(one.raised))
        score = DatasetScore(
            name="map", metric="map", better="higher", samples=99, reference=50, loss=self.loss(one), max_loss=1
        )
        return self.screen(one, [0], predicts).model_copy(update={"dataset": [score]})


def mended_by(*nodes):
    return lambda one: 0.3 if one.raised.keys() >= set(nodes) else 9


def search(folder, **options):
    """Raising node_d, a MatMul, costs too much for a first step."""
    script = Labelled(emulated=rounding(0.1), **options)
    return script, script.search(folder).best


def test_raising_stops_once_the_score_is_mended_though_much_error_is_left(tmp_path):
    _, best = search(tmp_path, loss=mended_by("node_c", "node_a"))
    assert (set(best.candidate.raised), best.ratio) == ({"node_c", "node_a"}, 0.3)


def test_raising_goes_on_while_the_score_misses(tmp_path):
    script, best = search(tmp_path, loss=mended_by("node_d"))
    assert "node_d" in best.candidate.raised
    assert best.passed
    assert {"node_c", "node_a"} in script.scored


def test_a_set_that_takes_long_is_scored_only_for_the_result(tmp_path):
    script, best = search(tmp_path, loss=mended_by("node_d"), emulation_seconds=500)
    assert best.passed
    assert all(raised == set(best.candidate.raised) for raised in script.scored[1:])


@pytest.mark.parametrize("seed", range(5))
def test_between_scored_plans_a_loss_that_outgrows_the_error_is_never_understated(seed):
    rng, curve = random.Random(seed), ScoreCurve()
    power = rng.uniform(1.5, 4)
    passing, missing = rng.uniform(0.3, 0.9), rng.uniform(1.1, 3)
    for error in (2 * missing, passing / 2, missing, passing):
        curve.add(Point(error, error**power))
    for error in (passing, missing):
        assert curve.ratio_at(error) == pytest.approx(error**power)
    for error in (rng.uniform(0, missing) for _ in range(20)):
        assert error**power <= curve.ratio_at(error) < missing**power * error / missing


@pytest.mark.parametrize("seconds", [0, 220, 400])
def test_a_plan_that_met_the_score_is_not_lost_to_pruning(tmp_path, seconds):
    script, best = search(tmp_path, loss=lambda one: 0.1 if "node_a" in one.raised else 2.2, emulation_seconds=seconds)
    assert script.scored[1:3] == [{"node_c", "node_a"}, {"node_c"}]
    assert (set(best.candidate.raised), best.ratio) == ({"node_c", "node_a"}, 0.1)


def test_a_score_counts_as_missed_only_until_a_plan_meets_it():
    curve = ScoreCurve()
    curve.add(Point(0.1, 3))
    assert curve.is_missed
    curve.add(Point(0.05, 0.9))
    assert not curve.is_missed
