"""What every section of a recipe shares."""

from pydantic import ConfigDict

from orchestrator.core.record import Record


class Section(Record):
    """Refuses unknown keys. Attribute docstrings become the schema's descriptions."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
