"""Renders the recipe's JSON Schema as the manual's reference page."""

import json
from collections.abc import Iterator
from typing import Any

from orchestrator.recipe.spellings import as_list

Schema = dict[str, Any]
_INTRODUCTION = """\
# Recipe reference

Every key of a recipe, generated from `schemas/recipe.schema.json` by `trt-recipe schema --write .`.
[Writing recipes](writing-recipes.md) explains how they combine. Unknown keys are refused.
"""
_FEW_KEYS = 4
_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}


def reference_page(schema: Schema) -> str:
    """One table for each section, under the key that it first appears at."""
    page = _Page(schema["$defs"])
    top = {"properties": schema["properties"], "required": schema["else"]["required"]}
    page.visit(top, "")
    sections = [page.table("Top level", top)]
    sections += [page.table(f"`{key}`", schema["$defs"][name]) for name, key in page.homes.items()]
    return "\n".join([_INTRODUCTION, *sections])


class _Page:
    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self.homes: dict[str, str] = {}

    def visit(self, schema: Schema, key: str) -> None:
        for form in _forms(schema):
            name = _name(form)
            if name and name not in self.homes:
                self.homes[name] = key
                self.visit(self._definitions[name], key)
            for child, nested in form.get("properties", {}).items():
                self.visit(nested, f"{key}.{child}".lstrip("."))
            if isinstance(form.get("additionalProperties"), dict):
                self.visit(form["additionalProperties"], f"{key}.NAME")
            if "items" in form:
                self.visit(form["items"], key)

    def table(self, title: str, section: Schema) -> str:
        lines = [f"## {title}", ""]
        lines += [section["description"], ""] if "description" in section else []
        if whole := self._part_of(section):
            return "\n".join([*lines, f"Keys, as {whole}: {', '.join(f'`{key}`' for key in section['properties'])}.\n"])
        lines += ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
        for key, schema in section["properties"].items():
            default = "required" if key in section.get("required", []) else _default(schema.get("default"))
            # Pydantic leaves out a description that repeats the section's own.
            described = schema if "description" in schema else self._definitions.get(_name(schema), {})
            cells = (f"`{key}`", self._value(schema), default, " ".join(described.get("description", "").split()))
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        return "\n".join(lines) + "\n"

    def _part_of(self, section: Schema) -> str | None:
        """A link to a larger section that has the very same keys, which then need no second table."""
        keys = section["properties"]
        for name, home in self.homes.items():
            others = self._definitions[name]["properties"]
            if len(others) > len(keys) > _FEW_KEYS and all(others.get(key) == keys[key] for key in keys):
                return f"under [`{home}`](#{_anchor(home)})"
        return None

    def _value(self, schema: Schema) -> str:
        forms = [form for form in _forms(schema) if form.get("type") != "null" and "pattern" not in form]
        texts = list(dict.fromkeys(map(self._form, forms)))
        # Short forms are left to the description, and `number` after `text` is only a name that looks like one.
        texts = [text for text in texts if "[section]" in text] or texts
        if repeated := [text for text in texts if f"list of {text}" in texts]:
            texts = [text for text in texts if text != f"list of {repeated[0]}"] + ["a list of them"]
        return " or ".join(texts).replace("text or number", "text").replace("text or a list of them", "text or a list")

    def _form(self, form: Schema) -> str:
        if "$ref" in form:
            return f"[section](#{_anchor(self.homes[_name(form)])})"
        if "enum" in form or "const" in form:
            return ", ".join(f"`{choice}`" for choice in form.get("enum") or [form["const"]])
        if form.get("type") == "array":
            return f"list of {self._inner(form['items'])}" if "items" in form else "list"
        if isinstance(form.get("additionalProperties"), dict):
            return f"{self._inner(form['additionalProperties'])} by name"
        kinds = as_list(form.get("type", "value"))
        return " or ".join(_WORDS.get(kind, str(kind)) for kind in kinds)

    def _inner(self, schema: Schema) -> str:
        text = self._value(schema)
        return f"({text})" if " or " in text else text


def _anchor(key: str) -> str:
    return key.replace(".", "").lower()


def _name(schema: Schema) -> str:
    """The definition that a schema refers to, if any."""
    return str(schema.get("$ref", "")).rpartition("/")[2]


def _forms(schema: Schema) -> Iterator[Schema]:
    if "anyOf" not in schema:
        yield schema
    for member in schema.get("anyOf", []):
        yield from _forms(member)


def _default(value: Any) -> str:
    if value is None or value == []:
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"
