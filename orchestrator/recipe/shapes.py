"""The ranges of dynamic inputs, as a recipe writes them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from orchestrator.core.tensors import Span
from orchestrator.recipe.base import Section
from orchestrator.recipe.spellings import Shape, as_list, parse_shape

_MAX_SIZE = 2**31 - 1


class Range(Section):
    """Each is a list such as `[1, 3, 224, 224]`, or `1x3x224x224`. One shape in place of all three fixes it."""

    min: Shape
    """The least."""
    opt: Shape
    """The usual, which TensorRT tunes for."""
    max: Shape
    """The greatest."""

    @model_validator(mode="after")
    def _is_ordered(self) -> "Range":
        if not len(self.min) == len(self.opt) == len(self.max):
            lengths = f"{len(self.min)}, {len(self.opt)} and {len(self.max)}"
            raise ValueError(f"min, opt and max must have the same number of dimensions, not {lengths}")
        for axis, (least, usual, greatest) in enumerate(zip(self.min, self.opt, self.max, strict=True)):
            if not least <= usual <= greatest:
                raise ValueError(f"min <= opt <= max must hold, but dimension {axis} has {least}, {usual}, {greatest}")
        return self


class Sizes(Section):
    """One number in place of all three fixes the dimension. Sums such as `past + tokens` follow from their parts."""

    min: int
    """The least."""
    opt: int
    """The usual, which TensorRT tunes for."""
    max: int
    """The greatest."""


def _values(value: Any) -> Span:
    if isinstance(value, Span):
        return value
    if not isinstance(value, dict):
        value = dict.fromkeys(Range.model_fields, parse_shape(value))
    given = Range.model_validate(value)
    return Span(min=given.min, opt=given.opt, max=given.max)


def _shapes(value: Any) -> Span:
    span = _values(value)
    for size in (*span.min, *span.max):
        if not 0 <= size <= _MAX_SIZE:
            raise ValueError(f"{size} is not a size. Give a dynamic dimension its real range, with min, opt and max")
    return span


def _sizes(value: Any) -> Span:
    span = _shapes(value)
    if len(span.min) != 1:
        raise ValueError("a dimension takes one size, or {min: 1, opt: 4, max: 8}. Whole shapes go under `shapes`")
    return span


def _profiles(value: Any) -> Any:
    return [] if value == {} else as_list(value)


ValueRange = Annotated[Span, BeforeValidator(_values, json_schema_input_type=Range | Shape)]
ShapeRange = Annotated[Span, BeforeValidator(_shapes, json_schema_input_type=Range | Shape)]
DimRange = Annotated[Span, BeforeValidator(_sizes, json_schema_input_type=Sizes | int)]
DimProfiles = Annotated[
    list[dict[str, DimRange]],
    BeforeValidator(_profiles, json_schema_input_type=dict[str, DimRange] | list[dict[str, DimRange]]),
]
Profiles = Annotated[
    list[dict[str, ShapeRange]],
    BeforeValidator(_profiles, json_schema_input_type=dict[str, ShapeRange] | list[dict[str, ShapeRange]]),
]
