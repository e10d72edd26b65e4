"""Everything that a user's script or program can name, as one line each. It reads public surfaces only."""

import dataclasses
import inspect
import json
import re

import orchestrator


def surface(printed):
    """`printed(*words)` is what the command prints."""
    lines = {*_commands(printed), *_python()}
    for kind in ("recipe", "report"):
        schema = json.loads(printed("schema", kind))
        lines |= {f"{kind} {line}" for line in _keys(schema, schema.get("$defs", {}), "")}
    return lines


def _commands(printed, *words):
    text = printed(*words, "--help")
    name = " ".join(["command", *words])
    yield name
    for flags in re.findall(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)", text, re.MULTILINE):
        yield from (f"{name} {flag}" for flag in re.findall(r"-[\w-]+", flags))
    for command in re.findall(r"^  (\w[\w-]*)", text.partition("\nCommands:")[2], re.MULTILINE):
        yield from _commands(printed, *words, command)


def _keys(schema, definitions, path, parents=()):
    """Each key, and each of the words that it can take."""
    if not isinstance(schema, dict):
        return
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in parents:
        yield from _keys(definitions[name], definitions, path, (*parents, name))
    yield from (f"{path} = {word}" for word in schema.get("enum", [schema["const"]] if "const" in schema else []))
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from _keys(inner, definitions, f"{path}.{key}", parents)
    for inner in (*schema.get("anyOf", []), *schema.get("oneOf", []), *schema.get("allOf", []), schema.get("items")):
        yield from _keys(inner, definitions, path, parents)
    yield from _keys(schema.get("additionalProperties"), definitions, f"{path}.*", parents)


def _python():
    for name in orchestrator.__all__:
        thing = getattr(orchestrator, name)
        yield f"python {name}"
        if not hasattr(thing, "model_fields"):  # A pydantic model's arguments are its fields.
            yield from _arguments(name, thing)
        if inspect.isclass(thing):
            yield from _members(name, thing)


def _members(name, kind):
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from (f"python {name}.{field}" for field in (*fields, *getattr(kind, "model_fields", ())))
    for ancestor in kind.__mro__:
        own = vars(ancestor) if ancestor.__module__.startswith("orchestrator") else {}
        for member, value in own.items():
            if not member.startswith(("_", "model_")):
                yield f"python {name}.{member}"
                yield from _arguments(f"{name}.{member}", value) if inspect.isfunction(value) else ()


def _arguments(name, function):
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        yield f"python {name}({argument.name})"
        if argument.kind is not argument.KEYWORD_ONLY:
            yield f"python {name}({argument.name}) at {position}"
        if argument.default is not argument.empty:
            yield f"python {name}({argument.name}) optional"
