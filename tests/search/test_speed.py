"""Which rewrites the search for speed tries, where, and which it keeps."""

import math
import random

import pytest

from orchestrator.core.measurements import LayerTime
from orchestrator.graph.rewrites.catalogue import CATALOGUE
from tests.search.scripted import Script, all_fp32, rounding

MODEL = """(float[1,3,48,48] x, float[8,3,4,4] w1, float[8,8,2,2] w2, float[2,8,1,1] w3) => (float[1,2,1,1] y) {
    first = Conv<strides = [4, 4]>(x, w1)  a = Gelu(first)  second = Conv<strides = [2, 2]>(a, w2)  c = Sigmoid(second)
    narrow = MatMul(c, c)  d = GlobalAveragePool(narrow)  y = Conv(d, w3) }"""
PATCH, GELU, PRODUCT, SUM = "patch_conv", "gelu_tanh", "pixel_conv_matmul", "pixel_conv_sum"
WINNING = {"node_first": 1.5, "node_second": 1.5}


def search(folder, gains, script=None, rewrites=(PATCH, GELU, PRODUCT), **settings):
    """`gains` multiply, and are by rewrite or by site."""
    script = Script(**{"cut_out_gains": WINNING} | (script or {}))

    def ms(one):
        used = [*one.rewrites, *(site for sites in one.rewrites.values() for site in sites)]
        return 3 if all_fp32(one) else 1 / math.prod(gains.get(each, 1) for each in used)

    script.ms = ms
    return script, script.search(folder, model=MODEL, rewrites=rewrites, **settings)


def tried(script):
    return {name for one in script.built for name in one.rewrites}


def profile(**ms):
    return [LayerTime(name=name, ms=each, nodes=[f"node_{name}"]) for name, each in ms.items()]


def test_a_plan_that_passes_at_once_is_still_made_faster_in_one_round(tmp_path):
    script, found = search(tmp_path, gains := {PATCH: 1.2, GELU: 1.1, PRODUCT: 1.05})
    assert found.gains == pytest.approx(gains) and found.speedup == pytest.approx(1.2 * 1.1 * 1.05)
    assert (len(script.built), len(script.timed)) == (5, 1)


def test_where_nothing_pays_the_plain_plan_stays_and_claims_nothing(tmp_path):
    _, found = search(tmp_path, {PATCH: 0.9})
    assert (found.best.candidate.rewrites, found.speedup) == ({}, None)


def test_a_plan_that_accuracy_slowed_says_so(tmp_path):
    found = Script(rounding(1.5)).search(tmp_path, rewrites=())
    assert found.speedup == pytest.approx(1 / 1.1)


def test_rewrites_whose_kernels_take_no_time_are_not_built(tmp_path):
    script, _ = search(tmp_path, {}, {"kernels": profile(first=50, a=1, narrow=48, y=1)})
    assert tried(script) == {PATCH}


@pytest.mark.parametrize(("other", "offered"), [("{ForeignNode[a...b]}", {PATCH, GELU, PRODUCT}), ("copy", {PATCH})])
def test_nodes_that_no_kernel_names_may_lie_in_a_fused_region(tmp_path, other, offered):
    script, _ = search(tmp_path, {}, {"kernels": [LayerTime(name=other, ms=0.5), *profile(first=1)]})
    assert tried(script) == offered


def test_a_profile_that_names_few_nodes_rules_out_nothing(tmp_path):
    script, _ = search(tmp_path, {}, {"kernels": [LayerTime(name="opaque", ms=9), *profile(first=1)]})
    assert tried(script) == {PATCH, GELU, PRODUCT}


@pytest.mark.parametrize(
    ("aims", "kept"),
    [
        ({}, 0),
        ({"max_latency_ms": 9}, 0),
        ({"max_latency_ms": 0.5}, 1),
        ({"max_end_to_end_ms": 29}, 0),
        ({"max_end_to_end_ms": 9}, 1),
    ],
)
def test_long_shots_are_tried_only_for_a_latency_that_is_missed(tmp_path, aims, kept):
    _, found = search(tmp_path, {GELU: 1.1}, {"kernels": profile(first=1, a=0.01)}, **aims)
    assert len(found.gains) == kept


@pytest.mark.parametrize(("least", "sites"), [(3, ["node_first", "node_second"]), (4, ["node_first"])])
def test_a_missed_speedup_has_whole_engines_judge_each_kind_of_site(tmp_path, least, sites):
    _, found = search(tmp_path, {"node_first": 1.4, "node_second": 0.9}, rewrites=[PATCH], min_speedup=least)
    assert found.best.candidate.rewrites == {PATCH: sites}


def test_a_site_whose_cut_out_loses_is_in_no_whole_engine(tmp_path):
    script, found = search(tmp_path, {PATCH: 1.2}, {"cut_out_gains": WINNING | {"node_second": 0.8}})
    assert found.best.candidate.rewrites == {PATCH: ["node_first"]}
    assert not any("node_second" in one.rewrites.get(PATCH, ()) for one in script.built)


@pytest.mark.parametrize("slow", [False, True])
def test_where_builds_are_slow_a_cut_out_has_to_win(tmp_path, slow):
    script, _ = search(tmp_path, {}, {"cut_out_gains": dict.fromkeys(WINNING, 1), "slow_builds": slow})
    assert (PATCH in tried(script)) != slow


@pytest.mark.parametrize("slow", [False, True])
def test_a_single_kind_of_site_is_judged_on_the_whole_engine_alone(tmp_path, slow):
    losing = {"cut_out_gains": {"node_y": 0.5}, "slow_builds": slow}
    _, found = search(tmp_path, {SUM: 1.2}, losing, rewrites=[SUM])
    assert found.best.candidate.rewrites == {SUM: ["node_y"]}


@pytest.mark.parametrize("better", [PRODUCT, SUM])
def test_of_two_ways_to_write_a_site_the_faster_is_kept(tmp_path, better):
    _, found = search(tmp_path, {PRODUCT: 1.1, SUM: 1.1, better: 1.2, GELU: 1.1}, rewrites=[PRODUCT, SUM, GELU])
    assert found.gains == pytest.approx({better: 1.2, GELU: 1.1})


def test_two_rewrites_that_spoil_the_engine_do_not_hide_a_third(tmp_path):
    spoilt = {"engine": lambda one: 2 if {PATCH, GELU} & one.rewrites.keys() else 0.5}
    assert list(search(tmp_path, {PATCH: 2, GELU: 2, PRODUCT: 1.1}, spoilt)[1].gains) == [PRODUCT]


def test_a_rewrite_that_raises_is_reported_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(type(CATALOGUE[GELU]), "accepts", lambda *_: 1 / 0)
    script, found = search(tmp_path, {PATCH: 1.2})
    assert list(found.gains) == [PATCH] and [each.code for each in script.offers.findings] == ["rewrite-failed"]


def test_the_search_for_accuracy_leaves_builds_for_speed(tmp_path):
    found = Script(rounding(1.5), ms=lambda one: 1 if "gridsample_barrier" in one.rewrites else 2).search(
        tmp_path, builds=5
    )
    assert list(found.gains) == ["gridsample_barrier"]


@pytest.mark.parametrize("seed", range(15))
def test_with_budget_enough_exactly_the_rewrites_that_pay_are_kept(tmp_path, seed):
    rng = random.Random(seed)
    gains = {name: rng.choice([0.02, 0.9, 1, 1.005, 1.1, 1.5]) for name in (PATCH, GELU, PRODUCT)}
    _, found = search(tmp_path, gains)
    assert found.gains == pytest.approx({name: gain for name, gain in gains.items() if gain > 1.01})
