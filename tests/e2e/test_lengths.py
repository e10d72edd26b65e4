"""An output whose length the network computes keeps that length, through the repairs too."""

import numpy as np

from tests.e2e.project import Project
from tests.engine.support import model, noise


def test_fp16_does_not_change_a_computed_length(tmp_path):
    text = """(float[4,64] x) => (float[n,64] y) {
        blank = MatMul(x, nothing)  long = Add(blank, just_over)  whole = Ceil(long)
        most = ReduceMax<keepdims=0>(whole)
        count = Cast<to=7>(most)  frames = Range(zero, count, one)  rows = Gather(x, frames)  y = MatMul(rows, w) }"""
    weights = {"nothing": np.zeros((64, 1), np.float32), "just_over": np.float32(2.0001), "w": noise(64, 64)}
    project = Project(tmp_path, model(text, zero=np.int64(0), one=np.int64(1), **weights), target="orin")
    report = project.run()
    assert report["repairs"] and report["exit_code"] == 0 and report["plan"]["heavy_nodes"] == {"fp32": 1, "fp16": 1}
