"""The search for speed on quantised plans, and against the engines that a user could have without it."""

from functools import cache

import pytest

from orchestrator.core.choices import BuildChoices
from orchestrator.core.measurements import LayerTime
from orchestrator.graph.plan import Choice
from orchestrator.search.accuracy.regions import one_level_lower
from orchestrator.search.candidate import Candidate
from orchestrator.search.speed.builder import BEYOND_DEFAULTS, BuilderKnob
from orchestrator.search.speed.quantisation import PlacementKnob, UnquantiseKnob
from tests.graph.quantising import filters
from tests.graph.rewriting import space_of
from tests.graph.support import parse
from tests.search.scripted import Script

PRODUCTS = {"stem", "depthwise", "mix", "y"}


@cache
def network():
    text = """(float[1,3,4,4] x) => (float[1,16,4,4] y) { stem = Conv(x, a)  r = Relu(stem)
        depthwise = Conv<group=16>(r, b)  d = Relu(depthwise)  sum = Add(r, d)
        mix = Conv(sum, c)  y = Conv(mix, c) }"""
    return parse(text, a=filters(16, 3, 1, 1), b=filters(16, 1, 1, 1), c=filters(16, 16, 1, 1))


def search(folder, ms, *, default="int8", weak=False, aims=None, **script):
    space = space_of(network(), folder, default=default, weak=weak)
    knobs = (PlacementKnob(space, Candidate()), UnquantiseKnob(space, Candidate()), BuilderKnob(BEYOND_DEFAULTS))
    script = Script(**{"emulated": lambda one: 0.5, **script}, ms=ms, knobs=knobs)
    return script.search_in(space, rewrites=(), **aims or {}), script


def by_mode(explicit=1.0, implicit=2.0, none=2.0):
    return lambda one: {"explicit": explicit, "implicit": implicit, "none": none}[one.quantisation.mode]


def test_a_placement_and_an_unquantised_kind_stay_only_where_they_pay(tmp_path):
    def ms(one):
        fusing = one.quantisation.placement == "fusing"
        return by_mode()(one) - 0.2 * fusing - 0.1 * ("stem" in one.raised) + 0.1 * ("depthwise" in one.raised)

    best = search(tmp_path, ms)[0].best.candidate
    assert best.quantisation.placement == "fusing" and list(best.raised) == ["stem"]
    assert best.raised["stem"].reason == "the engine is faster without quantising its narrow convolutions"


@pytest.mark.parametrize(("sum_ms", "tried"), [(0.03, False), (0.2, True)])
def test_another_placement_is_built_only_where_the_nodes_that_it_changes_take_time(tmp_path, sum_ms, tried):
    kernels = (LayerTime(name="convs", ms=1, nodes=sorted(PRODUCTS)), LayerTime(name="Add", ms=sum_ms, nodes=["sum"]))
    _, script = search(tmp_path, by_mode(), kernels=kernels)
    assert any(one.quantisation.placement == "fusing" for one in script.built) == tried


@pytest.mark.parametrize(
    ("times", "winner", "over_own_route"),
    [({}, "explicit", 2), ({"implicit": 0.8}, "implicit", 1), ({"implicit": 0.8, "none": 0.5}, "none", 1.6)],
)
def test_the_fastest_of_the_plan_and_its_rivals_wins(tmp_path, times, winner, over_own_route):
    found, _ = search(tmp_path, by_mode(**times), weak=True)
    assert found.best.candidate.quantisation.mode == winner
    assert found.own_route_speedup == pytest.approx(over_own_route)


@pytest.mark.parametrize(("fusing_ms", "winner"), [(0.9, "implicit"), (0.7, "explicit")])
def test_slow_builds_of_a_rewrite_go_only_to_the_fastest_way_to_quantise(tmp_path, fusing_ms, winner):
    def ms(one):
        explicit = fusing_ms if one.quantisation.placement == "fusing" else 1
        return by_mode(explicit, implicit=0.8)(one) - 0.1 * len(one.rewrites)

    text = """(float[1,16,4,4] x) => (float[1,16,2,2] y) { patches = Conv<strides = [2, 2]>(x, a)  r = Relu(patches)
        mix = Conv(r, c)  m = Relu(mix)  sum = Add(r, m)  y = Conv(sum, c) }"""
    model = parse(text, a=filters(16, 16, 2, 2), c=filters(16, 16, 1, 1))
    space = space_of(model, tmp_path, default="int8", weak=True)
    script = Script(lambda one: 0.5, ms=ms, knobs=(PlacementKnob(space, Candidate()),), slow_builds=True)
    found = script.search_in(space, rewrites=["patch_conv"])
    best = found.best.candidate
    assert found.gains.get("the placement fusing") == (pytest.approx(1 / 0.7) if winner == "explicit" else None)
    assert (best.quantisation.mode, list(best.rewrites)) == (winner, ["patch_conv"])
    assert (best.quantisation.placement == "fusing") == (winner == "explicit")
    assert [one for one in script.built if one.rewrites] == [best]


def test_a_faster_rival_that_misses_only_gives_the_speed_up(tmp_path):
    found, _ = search(tmp_path, by_mode(implicit=0.8), weak=True, engine=by_mode(0.5, implicit=3, none=0.1))
    assert found.best.candidate == Candidate() and found.own_route_speedup == pytest.approx(0.8)


def test_strong_typing_has_no_route_of_tensorrts_own(tmp_path):
    found, script = search(tmp_path, by_mode(implicit=0.1))
    assert found.own_route_speedup is None and {one.quantisation.mode for one in script.built} == {"explicit", "none"}


def test_the_flags_engine_wins_where_only_emulation_asked_for_more(tmp_path):
    errors = {"emulated": lambda one: 0.5 if one.raised else 2, "engine": lambda one: 0.5, "slow_builds": True}
    found, _ = search(tmp_path, lambda one: 1 + len(one.raised), default="fp16", weak=True, blamed=False, **errors)
    assert found.best.candidate == Candidate() and found.own_route_speedup == 1


@pytest.mark.parametrize(
    ("weak", "implicit_ms", "winner"), [(True, 1, "implicit"), (True, 3, "none"), (False, 1, "none")]
)
def test_the_faster_rival_is_the_last_resort_where_no_int8_plan_passes(tmp_path, weak, implicit_ms, winner):
    def explicit_misses(one):
        return 0.5 if one.quantisation.mode != "explicit" or one.raised.keys() >= PRODUCTS else 3

    ms = by_mode(implicit=implicit_ms)
    found, _ = search(tmp_path, ms, weak=weak, emulated=explicit_misses, blamed=False, slow_builds=True)
    assert found.best.passed and found.best.candidate.quantisation.mode == winner
    assert not found.best.candidate.raised


@pytest.mark.parametrize(("weak", "speedups"), [(True, (None, 3)), (False, (0.5, None))])
def test_a_plain_plan_that_misses_is_built_only_where_the_speed_up_has_no_other_baseline(tmp_path, weak, speedups):
    def explicit_misses(one):
        return 0.5 if one.quantisation.mode != "explicit" or one.raised.keys() >= PRODUCTS else 3

    ms = by_mode(implicit=6)
    found, script = search(tmp_path, ms, weak=weak, emulated=explicit_misses, blamed=False, slow_builds=True)
    assert (found.speedup, found.own_route_speedup) == speedups
    assert (Candidate() in script.built) != weak


def test_plain_fp16_is_tried_though_the_search_for_int8_ended_in_fp32(tmp_path):
    def only_fp32_is_predicted_to_pass(one):
        return 0.5 if all(name in one.raised and one.raised[name].precision == "fp32" for name in PRODUCTS) else 3

    errors = {"emulated": only_fp32_is_predicted_to_pass, "engine": by_mode(explicit=3, none=0.5)}
    best = search(tmp_path, by_mode(), blamed=False, slow_builds=True, **errors)[0].best
    assert best.passed and best.candidate == Candidate().quantising(mode="none")


@pytest.mark.parametrize(("aims", "chosen"), [({}, {}), ({"max_latency_ms": 0.1}, {"optimization_level": 5})])
def test_builder_settings_are_tried_for_a_goal_that_is_missed(tmp_path, aims, chosen):
    found, _ = search(tmp_path, lambda one: 1 - 0.2 * bool(one.builder.optimization_level), default="fp16", aims=aims)
    assert found.best.candidate.builder == BuildChoices(**chosen)


def test_a_quantised_product_comes_down_from_fp32_one_level_at_a_time(tmp_path):
    units = space_of(network(), tmp_path, default="int8").units
    candidate, levels = Candidate({"mix": Choice(precision="fp32", origin="search")}), []
    while candidate.raised:
        levels.append((candidate.raised["mix"].precision, candidate.raised["mix"].accumulate))
        candidate = one_level_lower(units, candidate, ["mix"])
    assert levels == [("fp32", None), ("fp16", None)]


def test_pruning_from_fp32_ends_at_the_one_product_that_needs_fp16(tmp_path):
    errors = {"emulated": lambda one: 0.5 if "mix" in one.raised else 3, "parallel_builds": 0}
    raised = search(tmp_path, by_mode(), blamed=False, **errors)[0].best.candidate.raised
    assert {name: (choice.precision, choice.reason) for name, choice in raised.items()} == {
        "mix": ("fp16", "quantising it costs too much accuracy")
    }
