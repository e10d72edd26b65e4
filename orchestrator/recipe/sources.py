"""The recipe's description of where samples come from."""

from orchestrator.recipe.base import Section


class SampleSource(Section):
    """A glob, a folder or a list of them stands for `files`."""

    files: list[str] = []
    loader: str | None = None
    """`file.py` or `file.py:function`. Runs code."""
