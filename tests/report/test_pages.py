import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from orchestrator.core.measurements import Check
from orchestrator.core.report import Artifacts, Candidate, PlanGroup, TensorRange
from orchestrator.report.pages import write_pages
from tests.report.examples import BARE_ERROR, HOSTILE, example


def pages(report, folder):
    write_pages(report, folder)
    return {file.suffix[1:]: file.read_text("utf-8") for file in folder.iterdir()}


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def as_html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


@pytest.mark.parametrize("page", ["html", "md"])
def test_a_hostile_name_adds_no_element_and_reads_as_written(tmp_path, page):
    harmless, hostile = (pages(example(text), tmp_path)[page] for text in ("two words", HOSTILE))
    harmless, hostile = (Parsed(as_html(text) if page == "md" else text) for text in (harmless, hostile))
    assert hostile.tags == harmless.tags
    assert "".join(hostile.texts).count(HOSTILE) == "".join(harmless.texts).count("two words") > 10


def test_junit_has_a_case_for_each_threshold(tmp_path):
    report = example(HOSTILE, noise=0.05)
    unmeasured = Check(name="min_speedup", limit=2, value=None, status="not-measured", bound="min")
    report = report.model_copy(update={"checks": [*report.checks, unmeasured]})
    suite = ElementTree.fromstring(pages(report, tmp_path)["xml"])[0]
    assert [(case.get("name"), case[0].tag) for case in suite.iter("testcase")] == [
        (f"{HOSTILE}.mean_abs", "failure"),
        (f"{HOSTILE}.p99_abs", "system-out"),
        ("max_latency_ms", "system-out"),
        ("min_speedup", "skipped"),
    ]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "1"]
    assert "limit <= 0.02" in suite.find("testcase/failure").get("message")


@pytest.mark.parametrize(
    ("verdict", "code"), [("pass", 0), ("unverified", 0), ("unverified", 4), ("fail", 1), ("error", 3)]
)
def test_junit_is_green_exactly_when_the_run_is(tmp_path, verdict, code):
    root = ElementTree.fromstring(pages(example(verdict=verdict, exit_code=code), tmp_path)["xml"])
    assert int(root.get("failures")) + int(root.get("errors")) == bool(code)


def test_control_characters_reach_no_page(tmp_path):
    written = pages(example("a\x00\x1b[31m\x1f\uffff\n# b"), tmp_path)
    assert ElementTree.fromstring(written["xml"])[0].get("name") == r"a\x00\x1b[31m\x1f\uffff\n# b"
    assert not set("\x00\x1b\x1f\uffff") & set("".join(written.values()))
    assert "h1" not in Parsed(as_html(written["md"])).tags


@pytest.mark.parametrize(
    ("evidence", "words"),
    [("engine", "on an engine"), ("imported", "imported outputs"), ("emulation", "No engine ran")],
)
def test_every_page_names_its_evidence(tmp_path, evidence, words):
    assert [words in page for page in pages(example(evidence=evidence), tmp_path).values()] == [True] * 3


def test_an_error_with_almost_no_fields(tmp_path):
    written = pages(BARE_ERROR, tmp_path)
    assert "ERROR" in written["html"] and "ERROR" in written["md"]
    assert not {"section", "table"} & set(Parsed(written["html"]).tags)


def test_nan_is_shown_with_its_cause(tmp_path):
    written = pages(example(noise=float("nan")), tmp_path)
    assert "is NaN in 6,144 of 6,144 elements" in written["html"]
    assert "is NaN in 6,144 of 6,144 elements" in written["xml"]
    assert "| not finite |" in written["md"]


@pytest.mark.parametrize("value", [0, 1e-45, 1, 3e38, float("inf"), float("nan")])
def test_charts_keep_any_figure_inside_their_frame(tmp_path, value):
    ranges = [TensorRange(node="n", max_abs=value, precision="fp16")]
    tried = [Candidate(label="c", evidence="emulation", raised_nodes=0, error_ratio=value, passed=False)]
    html = pages(example(noise=0, ranges=ranges, candidates=tried), tmp_path)["html"]
    dots = re.findall(r'cx="(.*?)" cy="(.*?)"', html)
    assert dots and all(0 < float(x) < 960 and 0 < float(y) < 300 for x, y in dots)


def test_stages_and_artifacts_leave_no_trace(tmp_path):
    assert pages(example(), tmp_path) == pages(example(stages=[], artifacts=Artifacts()), tmp_path)


@pytest.mark.parametrize(("count", "own_reasons"), [(5000, False), (20000, True)])
def test_a_large_model_gives_small_pages(tmp_path, count, own_reasons):
    nodes = [f"/model/transformer/layers.{index}/cross_attn_ffn/norm2/ReduceMean_1" for index in range(count)]
    report = example(nodes=nodes)
    if own_reasons:
        groups = [PlanGroup(precision="fp32", reason=f"{node} overflows", nodes=[node]) for node in nodes]
        report = report.model_copy(update={"plan": report.plan.model_copy(update={"groups": groups})})
    written = pages(report, tmp_path)
    assert len(written["html"].encode()) < 1_400_000  # leaves room for the largest pictures
    assert len(written["md"]) < 65_536
    assert ("more nodes in report.json" in written["html"]) == own_reasons
