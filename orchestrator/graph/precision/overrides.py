"""Settles which override decides each node. Later rules win, and no rule loses a node without a word."""

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.tensors import Precision
from orchestrator.graph.precision.selectors import Selection


def resolve(
    selections: Sequence[Selection], nodes: Mapping[str, ir.Node], can_be: Callable[[ir.Node, Precision], bool]
) -> tuple[dict[str, dict[str, Precision]], list[Finding]]:
    """For each rule, the nodes that it decides. `nodes` holds those that handle floats."""
    rules: dict[str, dict[str, Precision]] = {}
    findings = []
    taken: set[str] = set()
    for selection in reversed(selections):
        floats = [name for name in selection.nodes if name in nodes]
        free = [name for name in floats if name not in taken]
        unable = [name for name in free if not can_be(nodes[name], selection.precision)]
        if unable and not any(can_be(nodes[name], selection.precision) for name in floats):
            message = _refusal(selection, unable)
            raise InputError(message, "Remove the rule, or select other nodes.", code="impossible-override")
        if finding := _loss(selection, floats, free, unable):
            findings.append(finding)
        if decided := [name for name in free if can_be(nodes[name], selection.precision)]:
            rules[selection.rule] = dict.fromkeys(decided, selection.precision)
            taken.update(decided)
    return dict(reversed(rules.items())), findings[::-1]


def _refusal(selection: Selection, unable: list[str]) -> str:
    return f"The override {selection.rule} selects {listing(unable)}, which cannot be {selection.precision.upper()}."


def _loss(selection: Selection, floats: list[str], free: list[str], unable: list[str]) -> Finding | None:
    idle = f"The override {selection.rule} has no effect"
    if not floats:
        message = f"{idle}: it selects no node that computes with floats."
        return Finding(code="override-no-effect", nodes=selection.nodes, message=message)
    if not free:
        message = f"{idle}: later rules decide all of its {len(floats)} nodes."
        return Finding(code="override-shadowed", nodes=selection.nodes, message=message)
    return Finding(code="override-partial", nodes=unable, message=_refusal(selection, unable)) if unable else None
