"""What a device is sent needs only Python 3.8, NumPy and TensorRT. `tests/e2e/test_ssh.py` tries it on one."""

import ast
import sys

import pytest

from orchestrator.engine.device.sources import PACKAGE, source_files

SENT = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in source_files()}
NEWER = {"removeprefix", "removesuffix", "is_relative_to", "with_stem", "pairwise", "cache", "bit_count", "TypeAlias"}
NEWER_KEYWORDS = {"strict": "zip", "slots": "dataclass", "kw_only": "dataclass"}


def executed(node):
    """All but annotations and what only a type checker reads."""
    yield node
    unread = node.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" else []
    unread = [*unread, getattr(node, "annotation", None), getattr(node, "returns", None)]
    for child in ast.iter_child_nodes(node):
        if child not in unread:
            yield from executed(child)


def faults(text):
    tree = ast.parse(text, feature_version=(3, 8))
    if "from __future__ import annotations" not in text:
        yield "its annotations are evaluated"
    for node in executed(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in (".".join(filter(None, [getattr(node, "module", ""), each.name])) for each in node.names):
                top, known = name.partition(".")[0], {name, name.rpartition(".")[0]} & SENT.keys()
                usable = known or top in sys.stdlib_module_names or (top == "numpy" and ".typing" not in name)
                if not usable or name.rpartition(".")[2] in NEWER:
                    yield f"imports {name}"
        elif isinstance(node, ast.Attribute) and node.attr in NEWER - {"cache"}:
            yield f"uses {node.attr}"
        elif isinstance(node, ast.Call):
            yield from (f"passes {k.arg}" for k in node.keywords if NEWER_KEYWORDS.get(k.arg) == ast.unparse(node.func))
        elif isinstance(node, ast.Subscript) and ast.unparse(node.value) in (
            "dict",
            "list",
            "set",
            "tuple",
            "Callable",
        ):
            yield f"evaluates {ast.unparse(node)}"
        elif isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.BitOr):
            yield from (
                "joins with |" for side in ast.iter_child_nodes(node) if isinstance(side, ast.Dict | ast.DictComp)
            )


def test_every_file_that_is_sent_can_run_there():
    found = {(name, fault) for name, path in SENT.items() for fault in faults(path.read_text("utf-8"))}
    # No child calls `TrtRecipeError.finding`.
    assert found == {("orchestrator.core.errors", "imports orchestrator.core.findings.Finding")}


@pytest.mark.parametrize(
    "line",
    [
        "def f():\n import onnx",
        "from orchestrator.core.findings import Finding",
        "from numpy.typing import NDArray",
        "from functools import cache",
        "zip(a, b, strict=True)",
        "name.removeprefix('_')",
        "Alias = dict[str, int]",
        "both = one | {}",
    ],
)
def test_the_check_notices(line):
    assert list(faults(f"from __future__ import annotations\n{line}"))
