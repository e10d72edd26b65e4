"""The recipe's description of where labels come from."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from orchestrator.recipe.base import Section
from orchestrator.recipe.spellings import Text, Texts

FOLDERS = "folders"
"""In place of a path: each sample's label is the name of its folder."""


class Labels(Section):
    """A path stands for `files`."""

    files: Annotated[Texts, Field(min_length=1)]
    """A CSV or JSON table; files that are named as their samples; or `folders`, for the name of a sample's folder."""
    sample_column: Text | None = None
    """The table's column with the samples' file names. Default: `sample`, `file` or the like."""
    label_column: Text | None = None
    """The table's column with the labels. Default: `label`, `class` or the like."""
    classes: Text | list[Text] | None = None
    """The class names in the model's order, or a file of them. Default for folders: their sorted names."""


def _short_form(value: Any) -> Any:
    return {"files": value} if isinstance(value, str | list) else value


LabelSource = Annotated[Labels, BeforeValidator(_short_form, json_schema_input_type=Labels | str | list[str])]
