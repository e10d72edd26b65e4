import shutil

import pytest

from orchestrator.report.pages import write_pages
from tests.report.examples import BARE_ERROR, HOSTILE, example

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test if the page complains or asks for anything but itself."""
    page, events = browser.new_page(offline=True), []
    address = (tmp_path / "report.html").as_uri()
    for kind in ("console", "pageerror"):
        page.on(kind, lambda event: events.append(str(event)))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == address or events.append(request.url))

    def open_report(report):
        write_pages(report, tmp_path)
        page.goto(address)
        return page

    yield open_report
    page.close()
    assert events == []


def test_the_search_filters_by_node_reason_and_audit(show):
    page = show(example(HOSTILE))
    every = ["/attn/MatMul", "/attn/Div", "/head/Conv", HOSTILE]
    for query, expected in (
        ("matmul", every[:1]),
        ("leaves the range", every[:2]),
        ("honoured /attn", ["/attn/Div"]),
        ("no such node", []),
        ("", every),
    ):
        page.fill("#search", query)
        assert page.locator("#nodes td:first-child:visible").all_inner_texts() == expected
        assert page.inner_text("#matches") == f"{len(expected)} of 4 nodes"


def test_the_verdict_comes_first_and_the_pictures_load(show):
    page = show(example(noise=0.05))
    assert page.inner_text("body").startswith("FAIL flow")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [64] * 3
    assert page.locator("svg").count() == 3
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_the_page_follows_the_colour_scheme(show):
    page = show(BARE_ERROR)
    reds = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        reds[scheme] = page.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
    assert reds["dark"] < 50 < 200 < reds["light"]
