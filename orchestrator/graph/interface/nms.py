"""Greedy non-maximum suppression within each class, with results of fixed size.

Both forms sort the candidates with a TopK, which puts the earlier of equal scores first.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.support.forms import MOST_K
from orchestrator.graph.writer import BOOL, FLOAT, INT64, Writer
from orchestrator.recipe.detections import Nms

PLUGIN_DOMAIN = "TRT"
_BLOCK = 512
"""How many candidates one pass compares with each other."""
_SWEEPS = 3
"""Each settles at least one more link of every chain of overlapping boxes."""
_NOTHING = -1.0
"""The score of what is no candidate."""
_BELOW_RANKS = 0.0625
"""The ranks are the FP16 numbers from 1 downwards, and the 3,840th lies above this."""


class Boxes(NamedTuple):
    """Each is FP32, of shape `[batch, boxes]`."""

    left: ir.Value
    top: ir.Value
    right: ir.Value
    bottom: ir.Value
    classes: ir.Value

    def take(self, w: Writer, places: ir.Value) -> "Boxes":
        return Boxes(*(w.GatherElements(column, places, axis=1) for column in self))


class Candidates(NamedTuple):
    boxes: Boxes
    scores: ir.Value
    anchors: int | None
    """How many boxes an image has. None where that depends on its size."""


class Kept(NamedTuple):
    """Each has the shape `[batch, max_boxes]`, with the best box first."""

    places: ir.Value
    """Among the candidates. Any place stands where `valid` is false."""
    valid: ir.Value


def best_boxes(w: Writer, found: Candidates, nms: Nms) -> Kept:
    """Without any suppression."""
    return _best(w, found, _above(w, found, nms), nms.max_boxes)


def by_plugin(w: Writer, found: Candidates, nms: Nms, class_count: int, unit: float) -> Kept:
    """Through `EfficientNMS_TRT`, on the 3,840 best candidates.

    The plugin orders equal scores by chance, and FP16 makes many. So it gets ranks as scores, which also tell which
    boxes it kept. It takes no pin, so under weak typing it may run in FP16: the ranks are exact there, and the corners
    are divided by `unit`, a power of two, so that no area overflows.
    """
    count = min(found.anchors or MOST_K, MOST_K)
    ranked = _best(w, found, _above(w, found, nms), count)
    left, top, right, bottom, classes = found.boxes.take(w, ranked.places)
    # The plugin would swap the corners of a box of negative size, which has to overlap nothing.
    sides = (left, top, w.Max(left, right), w.Max(top, bottom))
    corners = w.Concat(*(w.Unsqueeze(side, [2]) for side in sides), axis=2)
    corners = w.Mul(corners, 1 / unit)
    ladder = (np.float16(1).view(np.uint16) - np.arange(count, dtype=np.uint16)).view(np.float16).astype(np.float32)
    ranks = w.Mul(w.cast(ranked.valid, FLOAT), ladder)
    in_class = w.cast(w.Equal(w.Unsqueeze(classes, [2]), _count(class_count)), FLOAT)
    settings = {
        "plugin_version": "1",
        "background_class": -1,
        "box_coding": 0,
        "score_activation": 0,
        "score_threshold": _BELOW_RANKS,
        "iou_threshold": float(np.nextafter(np.float32(nms.iou), np.float32(2))),  # It also suppresses at this value.
        "max_output_boxes": nms.max_boxes,
    }
    results = w.emit("EfficientNMS_TRT", [corners, w.Mul(in_class, w.Unsqueeze(ranks, [2]))], settings, 4)
    w.nodes[-1].domain, w.editor.graph.opset_imports[PLUGIN_DOMAIN] = PLUGIN_DOMAIN, 1
    most, whole = nms.max_boxes, ir.DataType.INT32
    for result, dtype, shape in zip(
        results, (whole, FLOAT, FLOAT, whole), ([1], [most, 4], [most], [most]), strict=True
    ):
        result.type, result.shape = ir.TensorType(dtype), ir.Shape([None, *shape])
    valid = w.Greater(results[2], _BELOW_RANKS)
    better = w.cast(w.Less(w.Unsqueeze(results[2], [2]), ladder), FLOAT)
    positions = w.Where(valid, w.ReduceSum(better, axes=[2], keepdims=0), 0.0)
    return Kept(w.GatherElements(ranked.places, w.cast(positions, INT64), axis=1), valid)


def by_operators(w: Writer, found: Candidates, nms: Nms) -> Kept:
    """Exact for any number of candidates.

    One pass settles the best few hundred at once, which is all that most images need. For the others a Loop strikes out
    what the kept boxes suppress, and makes further passes. Each keeps at least one more box.
    """
    scores = _above(w, found, nms)
    kept, unfinished = _one_pass(w, found, scores, nms)

    def body_input(name: str, dtype: ir.DataType, shape: list[int | None]) -> ir.Value:
        return ir.Value(name=w.editor.fresh(f"{w.stem}/{name}"), type=ir.TensorType(dtype), shape=ir.Shape(shape))

    slots = [None, nms.max_boxes]
    earlier = Kept(body_input("places", INT64, slots), body_input("valid", BOOL, slots))
    inputs = [body_input("turn", INT64, []), body_input("unfinished", BOOL, []), *earlier]
    body = ir.Graph(inputs, [], nodes=[], name=w.editor.fresh(f"{w.stem}/further_pass"))
    inner = Writer(w.editor, f"{w.stem}/again")
    inner.after(inputs[0])
    later, still_unfinished = _one_pass(inner, found, _without_suppressed(inner, found, scores, earlier, nms), nms)
    for result, like in zip((still_unfinished, *later), inputs[1:], strict=True):
        result.type, result.shape = like.type, like.shape
        body.outputs.append(result)

    places, valid = w.emit("Loop", [nms.max_boxes, unfinished, *kept], {"body": body}, 2)
    places.type, valid.type = ir.TensorType(INT64), ir.TensorType(BOOL)
    return Kept(places, valid)


def _one_pass(w: Writer, found: Candidates, scores: ir.Value, nms: Nms) -> tuple[Kept, ir.Value]:
    """Boxes that greedy NMS is sure to keep, and whether any image of the batch may have more or better ones."""
    size = max(min(found.anchors or MOST_K, max(_BLOCK, 2 * nms.max_boxes)), nms.max_boxes)
    block, position = _best(w, found, scores, size), _count(size)
    rows, columns = _stored_twice(w, found.boxes.take(w, block.places))
    is_better = w.Greater(w.Unsqueeze(position, [1]), position)
    threatens = w.And(_overlaps(w, rows, columns, nms), is_better)

    def spared_by(keepers: ir.Value) -> ir.Value:
        return w.And(block.valid, w.Not(_any(w, w.And(threatens, w.Unsqueeze(keepers, [1])), 2)))

    # A box is sure once nothing that may stay threatens it, and may stay while nothing sure does.
    possible = block.valid
    for _ in range(_SWEEPS):
        sure = spared_by(possible)
        possible = spared_by(sure)
    sure = spared_by(possible)

    first_open = w.ReduceMin(w.Where(w.And(possible, w.Not(sure)), position, w.value(float(size))), axes=[1])
    settled = w.ReduceSum(w.cast(w.And(sure, w.Less(position, first_open)), FLOAT), axes=[1])
    has_more = w.Less(first_open, size)
    if found.anchors is None or found.anchors > size:
        has_more = w.Or(has_more, w.part(block.valid, 1, size - 1))
    unfinished = _any(w, w.And(has_more, w.Less(settled, nms.max_boxes)), 0, 1)

    keys, chosen = _top(w, w.Where(sure, size - position, w.value(0.0)), nms.max_boxes)
    return Kept(w.GatherElements(block.places, chosen, axis=1), w.Greater(keys, 0)), unfinished


def _without_suppressed(w: Writer, found: Candidates, scores: ir.Value, kept: Kept, nms: Nms) -> ir.Value:
    """The scores, with every box that overlaps a kept one struck out. No two kept boxes overlap."""
    places = w.count(w.Gather(w.Shape(scores), 1))
    is_other = w.Not(w.Equal(w.Unsqueeze(places, [1]), w.Unsqueeze(kept.places, [1])))
    keepers, _ = _stored_twice(w, found.boxes.take(w, kept.places))
    overlaps = w.And(_overlaps(w, found.boxes, keepers, nms), is_other)
    return w.Where(_any(w, w.And(overlaps, w.Unsqueeze(kept.valid, [1])), 2), _NOTHING, scores)


def _stored_twice(w: Writer, boxes: Boxes) -> tuple[Boxes, Boxes]:
    """Two copies of the boxes, which a kernel has written to memory.

    TensorRT would otherwise gather the boxes inside the kernel that compares them, which then takes over ten times as
    long. A TopK is never fused, and one over two equal values changes nothing. A comparison of boxes with themselves
    needs both copies: where its rows and columns are one stored tensor, TensorRT-RTX 1.6 computes wrong overlaps.
    """
    table = w.Concat(*(w.Unsqueeze(column, [1, 3]) for column in boxes), axis=1)
    both, _ = _top(w, w.Expand(table, [1, 1, 1, 2]), 2, axis=3)

    def copy(number: int) -> Boxes:
        chosen = w.Gather(both, number, axis=3)
        return Boxes(*(w.Gather(chosen, index, axis=1) for index in range(len(boxes))))

    return copy(0), copy(1)


def _overlaps(w: Writer, rows: Boxes, columns: Boxes, nms: Nms) -> ir.Value:
    """`[batch, rows, columns]`: whether two boxes are of one class, and their IoU is above the threshold."""
    a = Boxes(*(w.Unsqueeze(each, [2]) for each in rows))
    b = Boxes(*(w.Unsqueeze(each, [1]) for each in columns))
    width = w.Relu(w.Sub(w.Min(a.right, b.right), w.Max(a.left, b.left)))
    height = w.Relu(w.Sub(w.Min(a.bottom, b.bottom), w.Max(a.top, b.top)))
    shared = w.Mul(width, height)
    areas = [w.Mul(w.Sub(box.right, box.left), w.Sub(box.bottom, box.top)) for box in (a, b)]
    iou = w.Div(shared, w.Sub(w.Add(*areas), shared))
    return w.And(w.Greater(iou, nms.iou), w.Equal(a.classes, b.classes))


def _above(w: Writer, found: Candidates, nms: Nms) -> ir.Value:
    """The scores of the candidates that take part. NaN does not."""
    return w.Where(w.Greater(found.scores, nms.min_score), found.scores, _NOTHING)


def _best(w: Writer, found: Candidates, scores: ir.Value, count: int) -> Kept:
    """The `count` best, also where an image has fewer boxes than that."""
    may_lack = found.anchors is None or found.anchors < count
    best, places = _top(w, w.Pad(scores, [0, 0, 0, count], w.value(_NOTHING)) if may_lack else scores, count)
    valid = w.Greater(best, _NOTHING)
    return Kept(w.Where(valid, places, 0) if may_lack else places, valid)


def _top(w: Writer, values: ir.Value, count: int, axis: int = 1) -> tuple[ir.Value, ir.Value]:
    best, places = w.emit("TopK", [values, [count]], {"axis": axis}, 2)
    places.type = ir.TensorType(INT64)
    return best, places


def _any(w: Writer, flags: ir.Value, *axes: int) -> ir.Value:
    return w.Greater(w.ReduceMax(w.cast(flags, FLOAT), axes=list(axes), keepdims=0), 0)


def _count(size: int) -> NDArray[np.float32]:
    return np.arange(size, dtype=np.float32)
