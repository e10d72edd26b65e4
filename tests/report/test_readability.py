import itertools
import random

import pytest
from rich.text import Text

from orchestrator.core.findings import Finding
from orchestrator.core.report import OWN_ROUTE, Candidate, Diagnosis, NodeError, PlanGroup
from orchestrator.report import charts, markdown, tables, terminal, webpage, wording
from tests.report.examples import BARE_ERROR, example

ORIGINS = ("neighbours", "override", "search")


def with_fix(fix):
    return BARE_ERROR.model_copy(update={"findings": [Finding(code="advice", message="Something.", fix=fix)]})


def test_a_key_between_backticks_is_set_as_code():
    report = with_fix("Set `precision.auto: true`, or (`tune`).")
    assert "Set `precision.auto: true`, or (`tune`)." in markdown.render(report)
    assert "Set <code>precision.auto: true</code>, or (<code>tune</code>)." in webpage.render(report)


def test_markup_between_backticks_and_stray_backticks_stay_text():
    report = with_fix("See `<b>|x` and a`b`c and `open.")
    assert r"See \`&lt;b&gt;\|x\` and a\`b\`c and \`open." in markdown.render(report)
    assert "See <code>&lt;b&gt;|x</code> and a`b`c and `open." in webpage.render(report)


def test_a_finding_says_nothing_twice():
    facts = {"nodes": ["/a", "/b"], "tensor": "/a_out", "value": 2e5, "limit": 65504, "sample": "0.npz"}
    finding = Finding(code="overflow", message="/a_out (at /a) passes 65504 on 0.npz.", **facts)
    assert wording.finding_facts(finding) == [("Nodes", "/a, /b"), ("Value", "200000")]
    assert wording.finding_facts(finding.model_copy(update={"fix": "Keep /b in FP32."})) == [("Value", "200000")]


@pytest.mark.parametrize("render", [markdown.render, lambda report: Text.from_ansi(terminal.summary(report)).plain])
def test_an_output_without_figures_has_its_fault_told(render):
    report = example()
    details = {"flow": report.output_details["flow"].model_copy(update={"fault": "It is NaN in 7 elements."})}
    assert "It is NaN in 7 elements." in render(report.model_copy(update={"output_details": details}))


def test_the_nodes_after_the_first_nans_take_one_row():
    nodes = [NodeError(node=f"n{at}", op="Add", relative_error=None if at else 0.5) for at in range(50)]
    table = tables.node_errors(BARE_ERROR.model_copy(update={"diagnosis": Diagnosis(nodes=nodes)}))
    assert [row[0] for row in table.rows] == ["n1", "n2", "n3", "and 46 later nodes", "n0"]
    assert "Blame" not in table.headers


def test_candidates_at_one_spot_share_a_label():
    tried = [
        Candidate(label="try", evidence="emulation", raised_nodes=raised, error_ratio=ratio, passed=ratio < 1)
        for raised, ratio in [(0, 1.5), (160, 0.001), (0, 1.5), (1, 1.5)]
    ]
    assert [mark.label for mark in charts.candidates(tried).marks] == ["", "2", "", "1, 3, 4"]


@pytest.mark.parametrize("seed", range(10))
def test_no_label_of_the_candidate_chart_covers_another_or_a_dot(seed):
    rng = random.Random(seed)
    points = [(1.0, 3.0), *((rng.uniform(0.5, 0.56), rng.uniform(0.6, 0.9)) for _ in range(20))]
    tried = [
        Candidate(label="try", evidence="engine", raised_nodes=0, error_ratio=ratio, passed=True, latency_ms=ms)
        for ms, ratio in points
    ]
    marks = charts.candidates(tried).marks
    texts = [(*mark.label_at, 6 * len(mark.label)) for mark in marks if mark.label]
    assert len(texts) > 2
    for (x, y, width), (other_x, other_y, other_width) in itertools.combinations(texts, 2):
        assert abs(y - other_y) >= 11 or x + width <= other_x or other_x + other_width <= x
    assert not any(x < mark.x < x + width and y - 10 < mark.y < y for x, y, width in texts for mark in marks)


@pytest.mark.parametrize(
    "render", [markdown.render, webpage.render, lambda report: Text.from_ansi(terminal.summary(report)).plain]
)
def test_every_form_tells_the_gain_its_source_and_the_slowest_nodes(render):
    report = example()
    shown = render(report.model_copy(update={"findings": [], "diagnosis": None}))
    assert all(text in shown for text in ("Plain FP16", "1.25x", "1.12x", "approximates", "lowest"))


@pytest.mark.parametrize("passed", [True, False])
def test_a_gain_over_tensorrts_own_flags_says_whether_their_engine_missed(passed):
    route = Candidate(label=OWN_ROUTE, evidence="engine", raised_nodes=0, error_ratio=2 - passed, passed=passed)
    report = example(candidates=[route])
    report = report.model_copy(update={"plan": report.plan.model_copy(update={"own_route_speedup": 0.97})})
    shown = markdown.render(report)
    assert "0.97x as fast" in shown and ("their engine missed" in shown) != passed


def test_the_plan_list_opens_with_what_the_search_chose():
    report = example()
    groups = [PlanGroup(precision="fp32", reason=f"by {each}", nodes=[each], origin=each) for each in ORIGINS]
    page = webpage.render(report.model_copy(update={"plan": report.plan.model_copy(update={"groups": groups})}))
    assert sorted(ORIGINS, key=lambda each: page.index(f"by {each}")) == ["search", "override", "neighbours"]
