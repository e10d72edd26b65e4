"""Matches formulas against a graph.

A pattern is a name, which stands for the same value wherever it appears; a number, for a constant of that value; a
tuple of an operator and patterns for its first inputs; or a list of alternatives. Casts are looked through.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

from orchestrator.graph.values import behind, inputs_of, op_of, scalar

Pattern: TypeAlias = "str | float | tuple[Pattern, ...] | list[Pattern]"
_COMMUTATIVE = ("Add", "Mul", "Max")


@dataclass(frozen=True)
class Match:
    values: dict[str, ir.Value] = field(default_factory=dict)
    nodes: tuple[ir.Node, ...] = ()
    numbers: tuple[ir.Value, ...] = ()


def matches(pattern: Pattern, value: ir.Value, found: Match | None = None) -> Iterator[Match]:
    """Every way in which `value` is computed by `pattern`, extending what was `found` before."""
    found = found or Match()
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from matches(alternative, value, found)
    elif isinstance(pattern, str):
        casts: list[ir.Node] = []
        value = behind(value, {"Cast"}, casts)
        if found.values.get(pattern, value) is value:
            yield Match(found.values | {pattern: value}, (*found.nodes, *casts), found.numbers)
    elif isinstance(pattern, tuple):
        yield from _operator(pattern, value, found)
    elif scalar(number := behind(value, {"Cast"})) == pattern:
        yield Match(found.values, found.nodes, (*found.numbers, number))


def _operator(pattern: tuple[Pattern, ...], value: ir.Value, found: Match) -> Iterator[Match]:
    casts: list[ir.Node] = []
    node = behind(value, {"Cast"}, casts).producer()
    if node is None or op_of(node) != pattern[0]:
        return
    found = Match(found.values, (*found.nodes, *casts, node), found.numbers)
    operands = inputs_of(node)
    if op_of(node) not in _COMMUTATIVE:
        yield from _all(pattern[1:], operands, found)
    elif len(operands) == len(pattern) - 1:
        for order in dict.fromkeys([tuple(operands), tuple(reversed(operands))]):
            yield from _all(pattern[1:], order, found)


def _all(patterns: Sequence[Pattern], values: Sequence[ir.Value], found: Match) -> Iterator[Match]:
    if not patterns:
        yield found
    elif values:
        for partial in matches(patterns[0], values[0], found):
            yield from _all(patterns[1:], values[1:], partial)
