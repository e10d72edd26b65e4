"""What a search takes for the loss of mAP where its samples have no labels."""

from pathlib import Path

import numpy as np
import pytest

from orchestrator.accuracy.dataset.samples import BOXES, Sample
from orchestrator.accuracy.dataset.score import score
from orchestrator.accuracy.detections.boxes import Found, suppress
from orchestrator.core.errors import InputError
from orchestrator.recipe.acceptance import DatasetGate
from orchestrator.recipe.detections import Nms
from orchestrator.samples.labels.objects import Objects
from orchestrator.samples.labels.store import Label

OBJECTS = np.array([[0.1, 0.1, 0.4, 0.4], [0.5, 0.1, 0.8, 0.4], [0.1, 0.5, 0.4, 0.8]])
ANCHORS = 4


def losses(shift, score_noise):
    """Against the true labels and without labels, for a detector with several anchors on each object."""
    rng, samples = np.random.default_rng(0), []
    for number in range(150):
        corners = np.repeat(OBJECTS + rng.normal(0, 0.015, OBJECTS.shape), ANCHORS, axis=0)
        corners += rng.normal(0, 0.008, corners.shape)
        reference = Found(corners, rng.uniform(0.8, 0.9, len(corners)), np.zeros(len(corners)))
        moved = corners + rng.normal(0, shift, corners.shape)
        candidate = Found(moved, reference.scores + rng.normal(0, score_noise, len(corners)), reference.classes)
        sides = ({BOXES: suppress(side, Nms()).rows()} for side in (reference, candidate))
        samples.append(Sample(str(number), {}, *sides, reference))
    truth = Label(None, objects=Objects((1, 1), [[x, y, 0.3, 0.3] for x, y, *_ in OBJECTS], [0] * len(OBJECTS)))
    metrics = [DatasetGate(metric="map", max_loss=0.01).measurement()]
    return [score(metrics, samples, labels, Path())[0].loss for labels in (iter([truth] * len(samples)), None)]


def test_equal_boxes_lose_nothing():
    assert losses(0, 0) == [0, 0]


def test_keeping_another_anchor_of_the_same_object_is_no_loss():
    assert losses(0, 0.05) == pytest.approx([0, 0], abs=0.02)


def test_moved_boxes_lose_about_what_the_true_labels_show():
    true, guessed = losses(0.015, 0)
    assert true > 0.1
    assert guessed == pytest.approx(true, rel=0.3)


def test_a_reference_that_finds_nothing_asks_for_labels():
    nothing = {BOXES: np.array([[0.1, 0.1, 0.4, 0.4, 1e-6, 0]])}
    metrics = [DatasetGate(metric="map", max_loss=0.01).measurement()]
    with pytest.raises(InputError, match="not confident of any box") as raised:
        score(metrics, [Sample("only", {}, nothing, nothing)], None, Path())
    assert "calibration.labels" in raised.value.fix
