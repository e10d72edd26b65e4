"""Agreement between two sets of detections, in whatever order they come."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from orchestrator.accuracy.metrics.pair import Pair
from orchestrator.core.errors import InputError
from orchestrator.recipe.acceptance import Boxes
from orchestrator.samples.store import Array, Tensors


class _Detections(NamedTuple):
    """Of one image."""

    corners: Array
    scores: Array
    labels: Array


def detections(pair: Pair, boxes: Mapping[str, Any]) -> dict[str, float]:
    settings = Boxes(**boxes)
    if any(pair.is_faulty(name) for name in (settings.logits, settings.scores, settings.labels) if name is not None):
        return {"min_box_agreement": math.nan}
    agreement = box_agreement(pair.all_reference, pair.all_candidate, pair.name, settings)
    return {} if agreement is None else {"min_box_agreement": agreement}


def box_agreement(reference: Tensors, candidate: Tensors, output: str, settings: Boxes) -> float | None:
    """The share of both sides' confident boxes that have a partner. None where neither side has any."""
    matched = total = 0
    for expected, actual in zip(_read(reference, output, settings), _read(candidate, output, settings), strict=True):
        for ours, theirs in ((expected, actual), (actual, expected)):
            confident = np.flatnonzero(ours.scores >= settings.min_score)
            matched += _count_partners(ours, confident, theirs, settings)
            total += confident.size
    return matched / total if total else None


def _count_partners(ours: _Detections, confident: Array, theirs: _Detections, settings: Boxes) -> int:
    """Pair boxes one to one, the most confident first, each with the free box that it overlaps most."""
    free = theirs.scores >= settings.min_score - settings.score_margin
    count = 0
    for index in confident[np.argsort(-ours.scores[confident], kind="stable")]:
        choices = np.flatnonzero(free & (theirs.labels == ours.labels[index]))
        overlaps = _iou(ours.corners[index], theirs.corners[choices])
        if choices.size and overlaps.max() >= settings.min_iou:
            free[choices[overlaps.argmax()]] = False
            count += 1
    return count


def _iou(box: Array, others: Array) -> Array:
    shared = np.clip(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0, None).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    # Equal boxes agree even if they have no area.
    return np.where((others == box).all(axis=1), 1.0, np.nan_to_num(shared / union))


def _read(tensors: Tensors, output: str, settings: Boxes) -> list[_Detections]:
    boxes = tensors[output].astype(np.float64)
    if boxes.ndim < 2 or boxes.shape[-1] != 4:
        raise InputError(
            f"boxes must have shape [..., boxes, 4], not {list(boxes.shape)}.",
            "Put `min_box_agreement` under the output that holds the boxes.",
        )
    scores, labels = _scores(tensors, boxes.shape[:-1], settings)
    point, size = boxes[..., :2], boxes[..., 2:]
    if settings.format != "xyxy":
        start = point - size / 2 if settings.format == "cxcywh" else point
        boxes = np.concatenate([start, start + size], axis=-1)
    return [_Detections(boxes[image], scores[image], labels[image]) for image in np.ndindex(boxes.shape[:-2])]


def _scores(tensors: Tensors, shape: tuple[int, ...], settings: Boxes) -> tuple[Array, Array]:
    """Each box's best score, and its class."""
    scores = _per_box(tensors, settings.logits or settings.scores or "", shape).astype(np.float64)
    if settings.logits and settings.activation == "sigmoid":
        scores = 1 / (1 + np.exp(-scores))
    elif settings.logits:
        if scores.shape[-1] < 2:
            raise InputError(
                f"'{settings.logits}' has one class, which leaves none beside \"no object\".",
                "Set `activation: sigmoid`, or name it under `scores`.",
            )
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        scores = (weights / weights.sum(axis=-1, keepdims=True))[..., :-1]
    labels = _per_box(tensors, settings.labels, shape)[..., 0] if settings.labels else scores.argmax(axis=-1)
    return scores.max(axis=-1), labels


def _per_box(tensors: Tensors, name: str, shape: tuple[int, ...]) -> Array:
    """An output as `[..., boxes, values]`."""
    values = tensors.get(name)
    if values is None or shape not in (values.shape, values.shape[:-1]):
        found = "is missing" if values is None else f"has shape {list(values.shape)}"
        raise InputError(
            f"the boxes have shape {[*shape, 4]}, but '{name}' {found}.",
            "Under `boxes`, name outputs that have one entry for each box.",
        )
    return values[..., None] if values.shape == shape else values
