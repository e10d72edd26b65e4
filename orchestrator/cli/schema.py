"""`trt-recipe schema`: the JSON Schemas of recipes and reports."""

import os
import re
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.core.errors import InputError

_MARK = re.compile(rb'^ "title": "trt-recipe (recipe|report)"|^Every key.* by `trt-recipe schema --write', re.MULTILINE)
_REWRITES_PAGE = "docs/search.md"
_REWRITES_TABLE = re.compile(r"(?<=<!-- rewrites: written by `make schemas` -->\n).*?(?=<!-- end of rewrites)", re.S)


class Kind(str, Enum):
    recipe = "recipe"
    report = "report"


def schema(
    kind: Annotated[Kind, typer.Argument(help="Which format.")] = Kind.recipe,
    write: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write DIR/schemas/*.schema.json and DIR/docs/recipe.md instead.")
    ] = None,
) -> None:
    """Print the JSON Schema of recipes or of report.json, for editors and other tools."""
    from orchestrator.recipe.schema import generated_files

    files = generated_files()
    if write is None:
        typer.echo(files[f"schemas/{kind.value}.schema.json"], nl=False)
        return
    for name in files:
        if os.path.lexists(write / name) and not _generated(write / name):
            message = f"{write / name} exists, and trt-recipe did not generate it."
            raise InputError(message, "Move it away, or give another folder.")
    for name, text in (files | _page_of_rewrites(write)).items():
        path = write / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # Writing into it would change its other hard links too.
            path.write_text(text, encoding="utf-8", newline="\n")
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.", "Give a folder you can write.") from None
        typer.echo(f"Wrote {path}")


def _page_of_rewrites(root: Path) -> dict[str, str]:
    """The page with its table refreshed. Nothing unless it has the markers, since the rest is not generated."""
    from orchestrator.graph.rewrites.catalogue import CATALOGUE

    path = root / _REWRITES_PAGE
    try:
        page = path.read_text(encoding="utf-8")
    except (OSError, UnicodeError):
        return {}
    rows = ["| Rewrite | Does | Approximates | Serves weak typing |", "|---|---|---|---|"]
    for name, rewrite in CATALOGUE.items():
        summary = (type(rewrite).__doc__ or "").strip().partition("\n")[0].replace("|", "\\|")
        answers = ("yes" if holds else "no" for holds in (rewrite.approximates, rewrite.phase == "prepared"))
        rows.append(f"| `{name}` | {summary} | {' | '.join(answers)} |")
    page, found = _REWRITES_TABLE.subn(lambda _: "\n" + "\n".join(rows) + "\n\n", page)
    return {_REWRITES_PAGE: page} if found and not path.is_symlink() else {}


def _generated(path: Path) -> bool:
    try:
        return path.is_file() and not path.is_symlink() and _MARK.search(path.read_bytes()) is not None
    except OSError:
        return False
