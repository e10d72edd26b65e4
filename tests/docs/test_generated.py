"""What `make schemas` writes into the manual. Nothing here asks that the committed table of rewrites be current."""

import shutil
from pathlib import Path

from orchestrator.cli.schema import schema
from orchestrator.graph.rewrites.catalogue import CATALOGUE

PAGE = Path(__file__).parents[2] / "docs/search.md"


def outside_the_markers(page):
    text = page.read_text(encoding="utf-8")
    return text.partition("<!-- rewrites")[0], text.partition("<!-- end of rewrites")[2]


def test_the_table_of_rewrites_follows_the_catalogue_and_the_rest_of_the_page_stays(tmp_path, monkeypatch):
    class Added:
        """Swaps a | for \\1.

        This line is not shown.
        """

        approximates, phase = True, "typed"

    monkeypatch.setitem(CATALOGUE, "added", Added())
    (tmp_path / "docs").mkdir()
    page = Path(shutil.copy(PAGE, tmp_path / "docs"))
    schema(write=tmp_path)
    text = page.read_text(encoding="utf-8")
    assert "| `added` | Swaps a \\| for \\1. | yes | no |\n" in text
    assert [text.count(f"\n| `{name}` |") for name in CATALOGUE] == [1] * len(CATALOGUE)
    assert outside_the_markers(page) == outside_the_markers(PAGE)


def test_a_page_without_the_markers_is_left_alone(tmp_path):
    (page := tmp_path / "docs/search.md").parent.mkdir()
    page.write_bytes(b"# Mine\r\n")
    schema(write=tmp_path)
    assert page.read_bytes() == b"# Mine\r\n"
