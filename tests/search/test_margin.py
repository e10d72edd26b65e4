"""Room for other samples, small steps after a near miss, and the builds that a large model gets."""

import math
import random
from dataclasses import replace

import pytest

from orchestrator.accuracy.spread import likely_ratio, pooled
from orchestrator.core.choices import BuildChoices
from orchestrator.core.measurements import Comparison, LayerTime, OutputError
from orchestrator.graph.emulation.session import CannotRunError
from orchestrator.recipe.acceptance import OutputGate
from orchestrator.search.accuracy.blame import Blame
from orchestrator.search.accuracy.min_cut import estimate_raises
from orchestrator.search.budget import builds_worth_it
from orchestrator.search.candidate import Candidate
from orchestrator.search.speed.builder import BuilderKnob
from tests.graph.rewriting import parse, space_of
from tests.search.scripted import BARRIER, UNROLL, Script, all_fp32, rounding

GATES = {"y": OutputGate(max_abs=1)}


def comparison(errors, label="a"):
    error = OutputError(metrics={"max_abs": max(errors)}, worst_samples={"max_abs": label})
    return Comparison(outputs={"y": error}, samples=len(errors), worst_values={"y": {"max_abs": sorted(errors)[-6:]}})


@pytest.mark.parametrize("count", [2, 4, 16, 100])
@pytest.mark.parametrize("scatter", [0.02, 0.1])
def test_new_samples_seldom_go_beyond_the_margin(count, scatter):
    rng = random.Random(0)
    draws = [[[rng.lognormvariate(-1, scatter) for _ in range(count)] for _ in range(2)] for _ in range(300)]
    bounds = [likely_ratio(GATES, comparison(seen)) for seen, _ in draws]
    assert sum(max(new) > bound for (_, new), bound in zip(draws, bounds, strict=True)) < 0.08 * len(draws)
    room = [bound / max(seen) for (seen, _), bound in zip(draws, bounds, strict=True)]
    assert 1.1 + scatter / 2 < sum(room) / len(room) < 1.1 + 4 * scatter


def test_probes_count_among_the_samples():
    both = pooled(GATES, comparison([0.2, 0.3]), comparison([0.7], "profile opt"))
    assert (both.outputs["y"].metrics, both.outputs["y"].worst_samples) == (
        {"max_abs": 0.7},
        {"max_abs": "profile opt"},
    )
    assert pooled(GATES, comparison([0.8]), comparison([0.7], "profile opt")).outputs["y"].metrics == {"max_abs": 0.8}


@pytest.mark.parametrize(
    ("held_out", "spread", "raised"), [(False, 1.4, set()), (True, 1.0, set()), (True, 1.4, {"node_c"})]
)
def test_a_plan_leaves_as_much_room_as_the_samples_differ(tmp_path, held_out, spread, raised):
    script = Script(rounding(0.8), others=(1 / spread,), held_out=held_out, ms=lambda one: 1 + len(one.raised))
    assert set(script.search(tmp_path, rewrites=()).best.candidate.raised) == raised


def test_a_margin_that_only_fp32_could_leave_is_given_up_with_a_warning(tmp_path):
    script = Script(lambda one: 0.93 if all_fp32(one) else 0.95, others=(0.5,), held_out=True)
    found = script.search(tmp_path, rewrites=())
    assert (found.best.candidate, [each.code for each in found.findings]) == (Candidate(), ["thin-margin"])
    twice_the_limit = Script(lambda one: script.emulated(one) / 2, others=(0.5,), held_out=True)
    assert not twice_the_limit.search(tmp_path / "loosened", rewrites=()).findings


@pytest.mark.parametrize(
    ("other", "price", "more"), [(1, 1.02, True), (1, 1.06, False), (0.5, 1.06, True), (0.5, 1.1, False)]
)
def test_room_may_cost_the_more_the_more_the_samples_differ(tmp_path, other, price, more):
    script = Script(
        rounding(1.2), others=(other,), held_out=True, ms=lambda one: price if "node_a" in one.raised else 1
    )
    assert ("node_a" in script.search(tmp_path, rewrites=()).best.candidate.raised) == more


def test_a_near_miss_among_like_layers_takes_only_a_few_of_them(tmp_path):
    layers = " ".join(f"p{n} = MatMul(t{n}, w)  t{n + 1} = Tanh(p{n})" for n in range(20))
    space = space_of(parse(f"(float[8,64] t0, float[64,64] w) => (float[8,64] t20) {{ {layers} }}"), tmp_path)
    blame = Blame(sums={f"node_p{n}": 0.04 for n in range(20)})
    estimates = estimate_raises(space.units, space.plan(Candidate()), blame)
    assert len(next(each for each in estimates if each.error <= 0.98).raised) <= 2
    assert all(each.error == pytest.approx(math.sqrt(1 - 0.04 * len(each.raised))) for each in estimates)
    assert {(c.precision, c.accumulate) for each in estimates for c in each.raised.values()} == {("fp16", "fp32")}


def test_where_the_plan_that_passes_is_twice_as_slow_cheaper_ways_are_tried(tmp_path):
    """The blame points at `node_d`, which is slow in FP32. `node_y` would do as well."""

    def engine(one):
        return 0.5 if {"node_d", "node_y"} & one.retyped else 1.01

    found = Script(rounding(1.5), engine, ms=lambda one: 2 if "node_d" in one.retyped else 1).search(
        tmp_path, rewrites=()
    )
    assert found.best.passed and "node_d" not in found.best.candidate.retyped


def test_a_large_model_gets_six_builds_and_still_its_rewrites(tmp_path):
    script = Script(rounding(1.6), ms=lambda one: 1 - 0.1 * len(one.rewrites), worth=builds_worth_it(5000))
    assert script.search(tmp_path, builds=24).gains.keys() == {UNROLL, BARRIER}
    assert len(script.built) <= 6


@pytest.mark.parametrize("lead_misses", [False, True])
def test_its_rewrites_are_built_in_the_same_round_as_its_plan_where_there_are_cores(tmp_path, lead_misses):
    def engine(one):
        return rounding(1.6)(one) + (lead_misses and "node_a" not in one.raised) / 2

    scripts = [
        Script(rounding(1.6), engine, lambda one: 1 - 0.1 * len(one.rewrites), worth=6, parallel_builds=count)
        for count in (4, 8)
    ]
    narrow, wide = (script.search(tmp_path, builds=24) for script in scripts)
    assert (wide.best.candidate, wide.gains) == (narrow.best.candidate, narrow.gains) and wide.gains
    assert sum(each.evidence == "engine" for each in wide.tried) == len(scripts[1].built)
    if lead_misses:
        assert len(scripts[1].built) > len(scripts[0].built)
    else:
        assert (set(scripts[1].built), scripts[1].rounds, scripts[0].rounds) == (set(scripts[0].built), 2, 3)


@pytest.mark.parametrize("builds", range(1, 14))
def test_building_ahead_stays_within_the_budget(tmp_path, builds):
    script = Script(rounding(1.6), lambda one: 3, worth=6, parallel_builds=8)
    assert not script.search(tmp_path, builds=builds).best.passed and len(script.built) <= builds


def test_it_gets_more_while_no_plan_passes(tmp_path):
    script = Script(rounding(1.6), lambda one: 0.5 if "node_y" in one.raised else 3, worth=2)
    assert script.search(tmp_path, builds=24).best.passed and len(script.built) > 2


@pytest.mark.parametrize("error", [0.5, 0.99])
def test_a_model_that_cannot_be_emulated_keeps_its_plain_engine(tmp_path, error):
    def emulated(one):
        raise CannotRunError("a plugin")

    found = Script(emulated, lambda one: error, held_out=True).search(tmp_path, rewrites=())
    assert (found.best.candidate, found.best.evidence, found.best.passed) == (Candidate(), "engine", True)


@pytest.mark.parametrize("aims", [{"max_latency_ms": 1.04}, {"min_speedup": 1.9}])
def test_room_is_not_bought_with_a_speed_goal(tmp_path, aims):
    def ms(one):
        return 2 if all_fp32(one) else 1.07 if "node_a" in one.raised else 1

    script = Script(rounding(1.2), others=(0.5,), held_out=True, ms=ms)
    assert "node_a" in script.search(tmp_path, rewrites=(), **dict.fromkeys(aims)).best.candidate.raised
    script = Script(rounding(1.2), others=(0.5,), held_out=True, ms=ms)
    assert "node_a" not in script.search(tmp_path, rewrites=(), **aims).best.candidate.raised


def large(kind=Script, **fields):
    return kind(rounding(1.6), ms=lambda one: 1 - 0.1 * len(one.rewrites), worth=6, parallel_builds=8, **fields)


def test_engines_that_were_built_ahead_are_used_though_the_time_is_up(tmp_path):
    class Slow(Script):
        def run(self, candidates):
            self.now += 1000 * (len(candidates) > 1)
            return super().run(candidates)

    assert large(Slow).search(tmp_path, builds=24).gains.keys() == {UNROLL, BARRIER}


def test_a_change_that_was_built_ahead_and_lost_is_not_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.search.accuracy.on_engines._BOLDER_RIVAL_COST", 0)  # The lead has no rival.

    class Likely(BuilderKnob):
        def offers(self, start):
            return [replace(offer, likely=True) for offer in super().offers(start)]

    script = large(knobs=(Likely(BuildChoices(aux_streams=4)),), slow_builds=True)
    # The engines are built ahead by the plain engine's profile, which is only built if a first emulation passes.
    first_error, script.engine = [0.5], rounding(1.6)
    script.emulated = lambda one: first_error.pop() if first_error else script.engine(one)
    script.ms = lambda one: 1 - 0.2 * len(one.rewrites) + 0.1 * bool(one.builder.aux_streams)
    best = script.search(tmp_path, builds=24).best.candidate
    assert any(one.builder.aux_streams and one.rewrites for one in script.built)
    assert (best.rewrites.keys(), best.builder.aux_streams) == ({UNROLL, BARRIER}, None)


def test_a_rewrite_that_only_the_plans_own_profile_suggests_is_still_tried(tmp_path):
    class Profiled(Script):
        def run(self, candidates):
            hot = 1 if candidates[0].raised else 0.001
            self.kernels = [LayerTime(name="k", ms=hot, nodes=["node_narrow"])]
            self.kernels.append(LayerTime(name="rest", ms=1, nodes=["node_sampled"]))
            return super().run(candidates)

    assert large(Profiled).search(tmp_path, builds=24).best.candidate.rewrites.keys() == {UNROLL, BARRIER}


def test_an_engine_that_was_built_ahead_and_failed_is_not_why_no_plan_passed(tmp_path):
    found = large(engine=lambda one: "a crash" if BARRIER in one.rewrites else 0.5 if all_fp32(one) else 3).search(
        tmp_path, builds=24
    )
    assert ([each.code for each in found.findings], found.unseen) == (["no-plan"], [])
    assert any(each.failure for each in found.tried)
