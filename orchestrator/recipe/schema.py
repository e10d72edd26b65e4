"""The JSON Schemas of recipe and report, generated from the models."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from orchestrator.core.record import Record
from orchestrator.core.report import Report
from orchestrator.recipe.manual import reference_page
from orchestrator.recipe.recipe_file import RecipeFile

Schema = dict[str, Any]


class _Generator(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> Schema:
        """Pydantic could read the attribute docstrings itself, but does so on import, which every run pays for."""
        generated = super().model_schema(schema)
        for key, text in _attribute_docstrings(schema["cls"]).items():
            if key in generated.get("properties", {}):
                generated["properties"][key]["description"] = text
        return generated

    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title would only repeat the key."""
        return False

    def default_schema(self, schema: Any) -> Schema:
        """A section's default would only repeat those of its keys."""
        if isinstance(schema.get("default"), Record):  # Before 2.14, pydantic cannot encode one that is not built yet.
            return self.generate_inner(schema["schema"])
        generated = super().default_schema(schema)
        if isinstance(generated.get("default"), dict):
            del generated["default"]
        return generated


class _ReportGenerator(_Generator):
    def float_schema(self, schema: Any) -> Schema:
        """A figure that is not finite is written as null."""
        return {**super().float_schema(schema), "type": ["number", "null"]}

    def nullable_schema(self, schema: Any) -> Schema:
        is_float = schema["schema"]["type"] == "float"
        return self.generate_inner(schema["schema"]) if is_float else super().nullable_schema(schema)


def generated_files() -> dict[str, str]:
    """The text of each generated file, by its path in the repository."""
    recipe = recipe_schema()
    return {
        "schemas/recipe.schema.json": json.dumps(recipe, indent=1) + "\n",
        "schemas/report.schema.json": json.dumps(report_schema(), indent=1) + "\n",
        "docs/recipe.md": reference_page(recipe),
    }


def recipe_schema() -> Schema:
    schema = RecipeFile.model_json_schema(schema_generator=_Generator)
    # The name defaults to the file's, and whatever else is required may come from another file.
    required = [key for key in schema.pop("required") if key != "name"]
    whole = {"if": {"required": ["extends"]}, "else": {"required": required}}
    target = schema["properties"]["target"]
    one_target = [{"$ref": target.pop("$ref")}, {"type": ["string", "number"]}]
    target["anyOf"] = [*one_target, {"type": "array", "items": {"anyOf": one_target}}]
    return {"$schema": _Generator.schema_dialect, **schema, **whole, "title": "trt-recipe recipe"}


def report_schema() -> Schema:
    schema = Report.model_json_schema(schema_generator=_ReportGenerator, mode="serialization")
    return {"$schema": _Generator.schema_dialect, **schema, "title": "trt-recipe report"}


def _attribute_docstrings(model: type) -> dict[str, str]:
    found = {}
    for ancestor in reversed(model.__mro__[: model.__mro__.index(Record)]):
        (definition,) = ast.parse(inspect.getsource(ancestor)).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[key] = inspect.cleandoc(text)
    return found
