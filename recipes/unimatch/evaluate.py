"""Measure a flow model's mean end-point error on the real pair, beside that of predicting no motion."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from PIL import Image

HERE = Path(__file__).resolve().parent
DATA = HERE / "data"
HEIGHT, WIDTH = 256, 384
DISPARITY = DATA / "motorcycle-disparity.png"
DISPARITY_STEPS = 16
"""The 16-bit image counts sixteenths of a pixel. Zero stands for unknown."""


class EndPointError(NamedTuple):
    """Means in pixels, over all pixels with known motion, hidden ones included."""

    model: float
    no_motion: float

    def __str__(self) -> str:
        share = self.model / self.no_motion
        return f"end-point error {self.model:.2f} px, {share:.1%} of the {self.no_motion:.2f} px of no motion"


def real_pair() -> dict[str, np.ndarray]:
    images = {side: Image.open(DATA / "validation" / side / "motorcycle.jpg") for side in ("left", "right")}
    return {side: np.asarray(image, np.float32).transpose(2, 0, 1)[None] for side, image in images.items()}


def evaluate(model: Path = HERE / "model.onnx") -> EndPointError:
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    flow_x, flow_y = session.run(["flow"], real_pair())[0][0]
    disparity = np.asarray(Image.open(DISPARITY)) / DISPARITY_STEPS
    known = disparity > 0
    # A point lies further left in the right camera's image, so the true flow is (-disparity, 0).
    return EndPointError(float(np.hypot(flow_x + disparity, flow_y)[known].mean()), float(disparity[known].mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", default=HERE / "model.onnx")
    print(evaluate(parser.parse_args().model))


if __name__ == "__main__":
    main()
