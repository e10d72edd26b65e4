"""COCO's mean average precision, by pycocotools.

Its two steps are run apart. Each image is matched once, which leaves a few bytes for each box. A score over any part of
the set then only accumulates those, and the interval and the checks of the labels ask for some sixty such scores.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from pycocotools import coco, cocoeval

from orchestrator.accuracy.detections.boxes import Found, iou
from orchestrator.samples.labels.objects import Objects
from orchestrator.samples.store import Array

_MOST_BOXES = 100
"""Of one class in one image, as in COCO."""
_ANY_AREA = [0, 1e10]
_SAME_OBJECT = 0.5
_quiet = ContextVar("quiet", default=False)


def _print_unless_quiet(*words: object, **options: Any) -> None:
    if not _quiet.get():
        print(*words, **options)  # noqa: T201


# pycocotools prints its progress. Redirecting stdout would also take it from every other thread.
coco.print = cocoeval.print = _print_unless_quiet


@contextmanager
def _quietly() -> Iterator[None]:
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


class Matches(NamedTuple):
    """One image's detections against its labels."""

    classes: Array
    scores: Array
    hits: Array
    """`[detections, thresholds]`: whether it found an object, at each threshold of IoU."""
    ignored: Array
    """Likewise: whether what it found does not count."""
    wanted: Array
    """The class of each labelled object that counts."""


def match(found: Found, objects: Objects, min_iou: float | None) -> Matches:
    """`found` is in fractions of the photo. Without `min_iou`, the thresholds are COCO's ten, from 0.5 to 0.95."""
    corners = _in_pixels(found, objects)
    boxes = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], axis=1)
    labelled = np.isin(found.classes, objects.classes)
    truths = [
        # pycocotools ignores a box whose area is out of range.
        {"bbox": box, "category_id": label, "iscrowd": at in objects.crowds, "area": -(at in objects.difficult)}
        for at, (box, label) in enumerate(zip(objects.boxes, objects.classes, strict=True))
    ]
    detections = [
        {"bbox": boxes[at].tolist(), "category_id": int(found.classes[at]), "score": float(found.scores[at]), "area": 0}
        for at in np.flatnonzero(labelled)
    ]
    evaluator = _evaluated(truths, detections, sorted(set(objects.classes)), min_iou, _MOST_BOXES)

    # A box of a class that the image lacks is wrong at every threshold.
    others = _best_of_each_class(found.take(~labelled))
    misses = np.zeros((len(others.scores), len(evaluator.params.iouThrs)), bool)
    parts = [Matches(others.classes, others.scores, misses, misses, np.zeros(0))]
    for result in evaluator.evalImgs:
        label, scores = result["category_id"], np.array(result["dtScores"])
        wanted = np.full(np.count_nonzero(result["gtIgnore"] == 0), label)
        parts.append(
            Matches(np.full(len(scores), label), scores, result["dtMatches"].T > 0, result["dtIgnore"].T, wanted)
        )
    whole = _joined(parts)
    return whole._replace(classes=whole.classes.astype(np.int32), scores=whole.scores.astype(np.float32))


def mean_ap(images: Sequence[Matches], min_iou: float | None) -> float:
    """Over the classes that have a labelled object. NaN where none has."""
    whole = _joined(images) if images else None
    if whole is None or not whole.wanted.size:
        return math.nan
    classes, counts = np.unique(whole.wanted.astype(np.int64), return_counts=True)
    evaluator = _evaluated([], [], classes.tolist(), min_iou, max(len(whole.scores), 1))
    # To the evaluator, the whole set is one image.
    evaluator.evalImgs = []
    for label, count in zip(classes, counts, strict=True):
        own = np.flatnonzero(whole.classes == label)
        # Misses below the last hit change no precision that is read.
        lowest_hit = whole.scores[own][whole.hits[own].any(axis=1)].min(initial=np.inf)
        own = own[whole.scores[own] >= lowest_hit]
        matched = {"dtScores": whole.scores[own], "dtMatches": whole.hits[own].T, "dtIgnore": whole.ignored[own].T}
        evaluator.evalImgs.append(matched | {"gtIgnore": np.zeros(count)})
    with _quietly():
        evaluator.accumulate()
    return float(evaluator.eval["precision"].mean())


def answers(found: Found, objects: Objects) -> Iterator[tuple[Any, int]]:
    """The class of each labelled object that was found at all, with that of the best detection on it."""
    corners = _in_pixels(found, objects)
    for (left, top, width, height), label in zip(objects.boxes, objects.classes, strict=True):
        on_it = np.flatnonzero(iou(np.array([left, top, left + width, top + height]), corners) >= _SAME_OBJECT)
        if on_it.size:
            yield label, int(found.classes[on_it[found.scores[on_it].argmax()]])


def _in_pixels(found: Found, objects: Objects) -> Array:
    height, width = objects.size
    return np.asarray(found.corners * np.array([width, height, width, height], np.float64))


def _best_of_each_class(found: Found) -> Found:
    if len(found.scores) <= _MOST_BOXES:
        return found
    ranked = found.best_first()
    kept = [np.flatnonzero(ranked.classes == label)[:_MOST_BOXES] for label in np.unique(ranked.classes)]
    return ranked.take(np.concatenate(kept))


def _joined(parts: Sequence[Matches]) -> Matches:
    return Matches(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _evaluated(
    truths: list[dict[str, Any]], detections: list[dict[str, Any]], classes: list[int], min_iou: float | None, most: int
) -> Any:
    """An evaluator that has matched one image, for all areas together."""
    with _quietly():
        evaluator = cocoeval.COCOeval(_one_image(truths), _one_image(detections), "bbox")
        settings = evaluator.params
        settings.catIds, settings.maxDets = classes, [most]
        settings.areaRng, settings.areaRngLbl = [_ANY_AREA], ["all"]
        if min_iou is not None:
            settings.iouThrs = np.array([min_iou])
        evaluator.evaluate()
    return evaluator


def _one_image(annotations: list[dict[str, Any]]) -> Any:
    index = coco.COCO()
    numbered = [annotation | {"id": number, "image_id": 1} for number, annotation in enumerate(annotations, 1)]
    index.dataset = {"images": [{"id": 1}], "annotations": numbered, "categories": []}
    index.createIndex()
    return index
