"""Labels that a detector's reference makes likely, for the search where calibration samples have none.

The reference's own boxes would not do: it scores 1 on them, so any movement counts as a loss. True labels lie beside
both sides' boxes, and a small movement is as often a gain. So these labels are drawn around what the reference found.
"""

import numpy as np

from orchestrator.accuracy.detections.boxes import Found, likeness
from orchestrator.samples.labels.objects import Objects
from orchestrator.samples.store import Array

_CONFIDENT = 0.25
_SAME_OBJECT = 0.6
"""The overlap from which a box that NMS dropped is taken to show the same object."""
_SCATTER = 0.05
"""The standard deviation of each side, as a share of the box's size. The reference then has an mAP of about 0.65."""


def likely_objects(found: Found, before_nms: Found, rng: np.random.Generator) -> Objects:
    """Each box shows an object with the probability of its score. The best does for sure, if it is confident."""
    ranked = found.best_first()
    needed = rng.random(len(ranked.scores))
    needed[:1] = np.minimum(needed[:1], _CONFIDENT)
    present = ranked.take(ranked.scores >= needed)
    boxes = []
    for box, label in zip(present.corners, present.classes, strict=True):
        agreed = _consensus(box, before_nms.take(before_nms.classes == label))
        left, top, right, bottom = agreed + rng.normal(0, _SCATTER, 4) * np.tile(agreed[2:] - agreed[:2], 2)
        boxes.append([left, top, right - left, bottom - top])
    return Objects((1, 1), boxes, present.classes.astype(np.int64).tolist())


def _consensus(box: Array, others: Found) -> Array:
    """The mean of the boxes on one object, by score. Which of them NMS keeps is partly chance."""
    alike = others.take(likeness(box, others.corners) > _SAME_OBJECT)
    return np.asarray(np.average(alike.corners, axis=0, weights=alike.scores)) if len(alike.scores) else box
