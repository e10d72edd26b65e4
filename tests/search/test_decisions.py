"""What the search makes of given errors and timings."""

import itertools
import random

import pytest

from orchestrator.search.candidate import Candidate
from orchestrator.search.lock_form import pack
from tests.graph.rewriting import parse, space_of
from tests.search.scripted import BARRIER, MODEL, UNROLL, Script, all_fp32, rounding


def codes(found):
    return [finding.code for finding in found.findings]


def by_rewrites(**times):
    """Keys hold `u` and `b` for the rewrites in use."""
    return lambda one: times["u" * (UNROLL in one.rewrites) + "b" * (BARRIER in one.rewrites) or "none"]


def test_without_a_gpu_only_what_causes_the_error_is_raised(tmp_path):
    found = Script(rounding(1.5), parallel_builds=0).search(tmp_path)
    assert (list(found.best.candidate.raised), found.best.evidence) == (["node_c"], "emulation")
    assert not found.best.candidate.rewrites


def test_the_fastest_engine_that_passes_wins_over_a_faster_one_that_misses(tmp_path):
    script = Script(rounding(1.5), rounding(3))
    found = script.search(tmp_path, rewrites=())
    assert found.best.candidate.retyped == {"node_a", "node_c"}
    assert [each.passed for each in found.tried if each.evidence == "engine"].count(False) >= 1
    assert [each.evidence for each in found.tried if each.chosen] == ["engine"]


def test_a_plan_with_more_in_fp32_wins_where_its_engine_is_faster(tmp_path):
    found = Script(rounding(1.5), ms=lambda one: 1 if "node_a" in one.raised else 2).search(tmp_path, rewrites=())
    assert found.best.candidate.retyped == {"node_a", "node_c"}


@pytest.mark.parametrize(("scale", "raised"), [(1.5, {"node_c"}), (2.2, {"node_a", "node_c"})])
def test_a_tie_goes_to_the_least_raised_plan_that_has_room_to_spare(tmp_path, scale, raised):
    script = Script(rounding(1.5), rounding(scale), ms=lambda one: 1 - len(one.raised) / 1000)
    assert script.search(tmp_path, rewrites=()).best.candidate.retyped == raised


def test_timings_from_an_earlier_run_decide_nothing(tmp_path):
    script = Script(rounding(1.5), cached_ms=lambda one: 0.1 if "node_a" in one.raised or one.rewrites else 9)
    assert list(script.search(tmp_path).best.candidate.raised) == ["node_c"]


def test_an_fp32_engine_that_fails_to_build_ends_nothing(tmp_path):
    def engine(one):
        return "segfault" if all_fp32(one) else 0.5 if "node_y" in one.raised else 3

    found = Script(rounding(1.5), engine).search(tmp_path, rewrites=())
    assert found.best.passed and "node_y" in found.best.candidate.raised
    assert [each.failure for each in found.tried if each.failure] == ["segfault"]


@pytest.mark.parametrize(("fp32", "code"), [(3, "fp32-misses"), ("segfault", "no-plan"), (0.5, "no-plan")])
def test_only_an_fp32_engine_that_ran_is_said_to_miss(tmp_path, fp32, code):
    script = Script(rounding(1.5), lambda one: fp32 if all_fp32(one) else 3)
    assert codes(script.search(tmp_path)) == [code]
    assert any("cheap" in one.label for one in script.built) != (code == "fp32-misses")


def test_a_faster_fp32_engine_is_reported_and_not_delivered(tmp_path):
    found = Script(rounding(1.5), ms=lambda one: 0.5 if all_fp32(one) else 1).search(tmp_path)
    assert codes(found) == ["slower-than-fp32"] and list(found.best.candidate.raised) == ["node_c"]


@pytest.mark.parametrize("plain_error", [0.5, 1.5])
@pytest.mark.parametrize(
    ("times", "gains"),
    [
        ({"none": 1, "u": 1, "b": 1, "ub": 1}, {}),
        ({"none": 1, "u": 1.2, "b": 0.995, "ub": 1.2}, {}),
        ({"none": 1, "u": 0.8, "b": 1, "ub": 0.799}, {UNROLL: 1.25}),
        ({"none": 1, "u": 0.8, "b": 0.5, "ub": 0.5}, {BARRIER: 2}),
        ({"none": 1, "u": 0.8, "b": 0.5, "ub": 0.4}, {UNROLL: 1.25, BARRIER: 2}),
    ],
)
def test_a_rewrite_stays_only_if_the_plan_without_it_is_slower(tmp_path, plain_error, times, gains):
    found = Script(rounding(plain_error), ms=by_rewrites(**times)).search(tmp_path)
    assert found.best.candidate.rewrites.keys() == gains.keys() and found.gains == pytest.approx(gains)
    assert ("node_narrow" in found.best.candidate.raised) == (UNROLL in gains)


def test_a_gain_within_the_noise_is_none(tmp_path):
    ms = by_rewrites(none=1, u=0.95, b=0.7, ub=0.66)
    assert list(Script(ms=ms, noise=0.03).search(tmp_path).gains) == [BARRIER]


@pytest.mark.parametrize("fault", [1.1, "segfault"])
def test_a_faster_rewrite_that_misses_or_fails_is_dropped(tmp_path, fault):
    script = Script(engine=lambda one: fault if BARRIER in one.rewrites else 0.5, ms=by_rewrites(none=1, u=0.9))
    assert list(script.search(tmp_path).best.candidate.rewrites) == [UNROLL]


def test_a_rewrite_that_accuracy_needs_stays_and_claims_no_gain(tmp_path):
    found = Script(rounding(1.5), lambda one: 0.5 if UNROLL in one.rewrites else 1.5).search(tmp_path)
    locked = pack(found.best.candidate, space_of(parse(MODEL), tmp_path), found.gains)
    assert [(name, used.gain) for name, used in locked.rewrites.items()] == [(UNROLL, None)]
    assert not [group for group in locked.plan if "better" in group.reason]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_budget_every_kept_rewrite_has_been_seen_to_pay(tmp_path, seed):
    rng = random.Random(seed)
    times = {key: rng.choice([0.5, 0.7, 1, 1.3]) for key in ("none", "u", "b", "ub")}
    script = Script(rounding(rng.choice([0.5, 1.5])), ms=by_rewrites(**times), parallel_builds=rng.choice([1, 6]))
    found = script.search(tmp_path, builds=(builds := rng.randrange(1, 12)))
    assert found.best.passed and len(script.built) == len(set(script.built)) <= builds
    assert found.gains.keys() == found.best.candidate.rewrites.keys()
    assert all(gain > 1.01 for gain in found.gains.values())


def test_emulation_leaves_time_for_engines(tmp_path):
    never = itertools.count(30, -1)
    script = Script(lambda one: 0 if all_fp32(one) else next(never), rounding(1.5), emulation_seconds=12)
    found = script.search(tmp_path, seconds=100)
    assert (found.best.passed, found.best.evidence, script.budget.cut_short) == (True, "engine", {"max_seconds"})


def test_no_build_starts_after_the_time_is_up(tmp_path):
    script = Script(rounding(1.5), parallel_builds=1, slow_builds=True, build_seconds=60)
    assert script.search(tmp_path, seconds=100).best.passed
    assert (len(script.built), script.budget.cut_short) == (2, {"max_seconds"})


def test_slow_builds_go_to_no_plan_that_is_more_precise_than_one_predicted_to_pass(tmp_path):
    script = Script(rounding(1.5), parallel_builds=1, slow_builds=True)
    best = script.search(tmp_path, rewrites=()).best
    assert best.passed and best.evidence == "engine"
    assert script.built == [best.candidate, Candidate()]  # The plain engine gives the speed-up.


def test_with_no_time_for_any_build_the_plan_is_labelled_as_emulated(tmp_path):
    script = Script(emulation_seconds=200, slow_builds=True)
    found = script.search(tmp_path, seconds=100)
    assert (found.best.passed, found.best.evidence, script.built) == (True, "emulation", [])


def test_a_search_with_budget_to_spare_does_not_blame_it(tmp_path):
    script = Script(rounding(1.5))
    assert script.search(tmp_path).best.passed and not script.budget.cut_short


def test_the_last_plan_is_kept_while_it_is_needed_and_enough(tmp_path):
    units = space_of(parse(MODEL), tmp_path).units
    last = Candidate(units.to_fp32(["node_c", "node_d"], "earlier"))
    assert Script(rounding(1.5)).search(tmp_path, last=last).best.candidate == last
    assert Script(rounding(0.5)).search(tmp_path, last=last).best.candidate == Candidate()


def test_the_last_plan_loses_the_rewrites_that_the_recipe_no_longer_allows(tmp_path):
    units = space_of(parse(MODEL), tmp_path).units
    last = Candidate(units.to_fp32(["node_c", "node_d"], "earlier"), {BARRIER: ["node_sampled"]})
    script = Script(rounding(1.5), ms=by_rewrites(none=1, b=0.5, u=1, ub=0.5))
    assert script.search(tmp_path, last=last).best.candidate == last
    assert script.search(tmp_path, last=last, rewrites=()).best.candidate == Candidate(last.raised)
