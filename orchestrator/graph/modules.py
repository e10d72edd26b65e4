"""Reads from an exported model which PyTorch module, and which line of code, made each node."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from orchestrator.graph.outline import NodeInfo

_SCOPES, _STACK = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.stack_trace"
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_CALL = re.compile(r"(.+)_\d+")


def with_modules(infos: Sequence[NodeInfo], nodes: Sequence[ir.Node]) -> list[NodeInfo]:
    """`infos` describe `nodes`, in the same order."""
    scopes = {tuple(info.name.split("/")[1:-1]) for info in infos if info.name.startswith("/")}
    known = {scope[:end] for scope in scopes for end in range(1, len(scope) + 1)}
    modules = {
        node: _from_metadata(node) or _from_name(info.name, known) for info, node in zip(infos, nodes, strict=True)
    }
    for node in nodes:
        # The exporter's optimiser makes nodes without metadata. One between nodes of a module belongs to it.
        around = [modules.get(other) for other in (*node.predecessors(), *node.successors())]
        if not node.metadata_props and not modules[node] and len(set(around)) == 1 and len(around) > 1:
            modules[node] = around[0]
    pairs = zip(infos, nodes, strict=True)
    return [info.model_copy(update={"module": modules[node], "source": _source(node)}) for info, node in pairs]


def _from_metadata(node: ir.Node) -> str | None:
    """The current exporter lists the path of every enclosing module, and then the node's own name."""
    scopes: list[str] = re.findall(r"'([^']*)'", node.metadata_props.get(_SCOPES, ""))
    if not scopes:
        scopes = [part.partition(": ")[0] for part in node.metadata_props.get("namespace", "").split("/")]
    return scopes[-2] or None if scopes[1:] else None


def _from_name(name: str, known: set[tuple[str, ...]]) -> str | None:
    """The older exporter writes `/layer1/layer1.0/relu_1/Relu` for the second call of `layer1.0.relu`."""
    scope = tuple(name.split("/")[1:-1]) if name.startswith("/") else ()
    path, before = list[str](), ""
    for depth, part in enumerate(scope):
        # A second call follows a first. That tells it from modules that are really called `ln_1` and `ln_2`.
        if (call := _CALL.fullmatch(part)) and (*scope[:depth], call[1]) in known:
            part = call[1]
        path.append(part.removeprefix(f"{before}.") if before else part)
        before = part
    return ".".join(path) or None


def _source(node: ir.Node) -> str | None:
    """The innermost frame that is not PyTorch's own, without the folders of the machine that exported it."""
    frames = [(file.replace("\\", "/"), line) for file, line in _FRAME.findall(node.metadata_props.get(_STACK, ""))]
    for file, line in reversed(frames):
        _, installed, inside = file.rpartition("-packages/")
        if not (installed and inside.startswith("torch/")):
            return f"{inside if installed else file.rpartition('/')[2]}:{line}"
    return None
