"""Reads where Splits and Slices cut a tensor, and where Concats join one."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.values import constant, inputs_of, op_of


class Cut(NamedTuple):
    """A stretch of one axis."""

    axis: int
    start: int
    end: int


def cuts_of(node: ir.Node) -> list[Cut]:
    """For each result of a Split, or for that of a plain Slice along one axis of fixed size. Otherwise empty."""
    shape = sizes(inputs_of(node)[0]) if op_of(node) in ("Split", "Slice") else []
    if not shape:
        return []
    if op_of(node) == "Split":
        axis = node.attributes.get_int("axis", 0) % len(shape)
        return [Cut(axis, *ends) for ends in pairwise(edges_of(node.outputs, axis))]
    given = [constant(value) for value in node.inputs[1:]]
    numbers = [int(each.item()) for each in given if each is not None and each.size == 1]
    if len(numbers) != len(given) or len(numbers) < 3 or numbers[3:] not in ([], [1]):
        return []
    start, end, axis = numbers[:3]
    length = shape[axis]
    return [Cut(axis % len(shape), *slice(start, end).indices(length)[:2])] if isinstance(length, int) else []


def edges_of(parts: Sequence[ir.Value], axis: int) -> list[int]:
    """Where tensors that lie side by side begin, and where the last ends. Empty unless all lengths are fixed."""
    lengths = [length for part in parts for length in sizes(part)[axis : axis + 1] if isinstance(length, int)]
    return list(accumulate(lengths, initial=0)) if len(lengths) == len(parts) else []


def concat_axis(node: ir.Node) -> int | None:
    rank = len(sizes(node.outputs[0]))
    return node.attributes.get_int("axis", 0) % rank if op_of(node) == "Concat" and rank else None
