"""What the models expect at each key, read from their annotations without building a validator."""

import types
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel


class Expected:
    """The types that one place in a document may have. Empty for a key that no model knows."""

    def __init__(self, *annotations: Any) -> None:
        self._types = [kind for annotation in annotations for kind in _alternatives(annotation)]
        # One item may stand for a list of them, so a list also expects what its items do.
        self._loose = [leaf for kind in self._types for leaf in _with_items(kind)]
        self._children: dict[str | None, Expected] = {}

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The known keys of a mapping here, with their annotations."""
        return {key: kind for model in self._loose if _is_model(model) for key, kind in _fields(model).items()}

    @cached_property
    def named(self) -> bool:
        """Whether a mapping here has keys of the user's choosing, such as output names."""
        return any(get_origin(kind) is dict for kind in self._loose)

    @cached_property
    def listed(self) -> bool:
        return any(get_origin(kind) in (list, tuple) for kind in self._types)

    @cached_property
    def choices(self) -> list[str]:
        return [str(choice) for kind in self._loose if get_origin(kind) is Literal for choice in get_args(kind)]

    def takes(self, *kinds: Any) -> bool:
        return any(kind in kinds for kind in self._loose)

    def at(self, key: str | int) -> "Expected":
        # All names of the user's choosing expect the same, so they share one entry.
        name = None if isinstance(key, int) else key if key in self.fields else ""
        if name not in self._children:
            self._children[name] = self._child(name)
        return self._children[name]

    def _child(self, key: str | None) -> "Expected":
        if self.takes(Any):
            return self
        if key is None:
            return Expected(*(item for kind in self._types for item in _items(kind)))
        if key in self.fields:
            return Expected(self.fields[key])
        return Expected(*(get_args(kind)[1] for kind in self._loose if get_origin(kind) is dict))


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif origin in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation


def _items(kind: Any) -> list[Any]:
    members = get_args(kind) if get_origin(kind) in (list, tuple) else ()
    return [item for member in members for item in _alternatives(member)]


def _with_items(kind: Any) -> list[Any]:
    return [kind, *(leaf for item in _items(kind) for leaf in _with_items(item))]


def _is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


@cache
def _fields(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}
