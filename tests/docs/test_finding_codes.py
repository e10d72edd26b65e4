"""docs/findings.md lists exactly the finding codes that the source can give."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
CARRIERS = {"code", "default_code"}
FAMILIES = {"unknown-*": ["input", "output"], "slower-than-*": ["fp16", "fp32"]}
"""What can fill the gap in each code that is an f-string."""


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def texts(node, constants):
    """The strings that an expression can be, with `*` for each gap in an f-string."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.JoinedStr(values=parts):
            return ["".join(part.value if isinstance(part, ast.Constant) else "*" for part in parts)]
        case ast.IfExp():
            return texts(node.body, constants) + texts(node.orelse, constants)
        case ast.BoolOp(values=options) | ast.Tuple(elts=options):
            return [text for option in options for text in texts(option, constants)]
        case ast.Subscript(value=ast.Name(id="Literal")):
            return texts(node.slice, constants)
        case ast.Name(id=name):
            return texts(constants.get(name), {})
    return []


def code_positions(trees):
    """For each function or class that takes a code, the argument's place."""
    places = {}
    for parent in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Module | ast.ClassDef)):
        for function in (node for node in parent.body if isinstance(node, ast.FunctionDef)):
            names = [each.arg for each in function.args.args if each.arg != "self"]
            called = parent.name if function.name == "__init__" else function.name
            binary = {each.arg for each in function.args.args if name_of(each.annotation) == "bytes"}
            for name in CARRIERS.intersection(names) - binary:
                places[called] = names.index(name)
    return places


def code_expressions(node, places):
    match node:
        case ast.keyword(arg=name) if name in CARRIERS:
            return [node.value]
        case ast.Assign(targets=[target]) if name_of(target) in CARRIERS:
            return [node.value]
        case ast.Assign(targets=[ast.Name(id="_FIXES")], value=ast.Dict(keys=keys)) if "segfault" in ast.dump(node):
            return keys  # Triage looks up every code that it gives in this table.
        case ast.AnnAssign(target=target) if name_of(target) in CARRIERS:
            return [node.annotation, node.value]
        case ast.Call(func=function) if name_of(function) in places:
            return node.args[places[name_of(function)] :][:1]
    return []


def codes_in(sources):
    trees = [ast.parse(source) for source in sources]
    places, found = code_positions(trees), set()
    for tree in trees:
        constants = {name_of(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)}
        for node in ast.walk(tree):
            found.update(text for each in code_expressions(node, places) for text in texts(each, constants))
    return {code for code in found if re.fullmatch(r"[a-z][a-z0-9*-]*", code)}


def test_the_index_lists_each_code_of_the_source_once_and_no_other():
    found = codes_in(path.read_bytes() for path in (ROOT / "orchestrator").rglob("*.py"))
    assert {code for code in found if "*" in code} == set(FAMILIES)
    found = {code.replace("*", gap) for code in found for gap in FAMILIES.get(code, [""])}
    cells = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/findings.md").read_text(encoding="utf-8"))
    listed = re.findall(r"`(.*?)`", " ".join(cells))
    assert sorted(found - set(listed)) == [], "add these to docs/findings.md"
    assert sorted(set(listed) - found) == [], "remove these from docs/findings.md"
    assert len(listed) == len(found)


def test_codes_are_found_in_each_form_that_the_source_uses():
    source = """
NAMED = "named"
_FIXES = {"segfault": "Try again.", "triaged": "Wait."}
class Failure:
    default_code = "default"
    code: Literal["typed"]
    def __init__(self, message, code): ...
Failure("message", "positional")
Finding(code=NAMED, message="other")
Finding(code="either" if flag else f"family-{kind}")
"""
    expected = {"named", "segfault", "triaged", "default", "typed", "positional", "either", "family-*"}
    assert codes_in([source]) == expected
