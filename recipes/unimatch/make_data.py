"""Cut the pairs under data/ from the Middlebury motorcycle pair that scikit-image ships."""

from typing import NamedTuple

import numpy as np
import skimage.data
from evaluate import DATA, DISPARITY, DISPARITY_STEPS, HEIGHT, WIDTH
from PIL import Image, ImageOps


class View(NamedTuple):
    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in the 741x500 original."""
    mirrored: bool = False
    reversed: bool = False
    """Whether the two cameras change places."""


WHOLE = (0, 0, 741, 500)
VIEWS = {
    "calibration": {
        "engine": View((120, 100, 600, 420)),
        "rear-wheel": View((0, 150, 450, 450), reversed=True),
        "workshop": View((60, 0, 720, 440), mirrored=True),
    },
    "validation": {
        "motorcycle": View(WHOLE),
        "front-wheel": View((291, 180, 741, 480), reversed=True),
        "handlebar": View((200, 0, 710, 340), mirrored=True),
    },
}


def cut(photo: np.ndarray, view: View) -> Image.Image:
    image = Image.fromarray(photo).resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS, view.box)
    return ImageOps.mirror(image) if view.mirrored else image


def ground_truth(disparity: np.ndarray) -> Image.Image:
    """Takes the nearest value, since an average across an edge would be true of neither side."""
    known = Image.fromarray(np.where(np.isfinite(disparity), disparity, 0).astype(np.float32))
    resized = np.asarray(known.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST)) * WIDTH / known.width
    return Image.fromarray(np.round(resized * DISPARITY_STEPS).astype(np.uint16))


def main() -> None:
    left, right, disparity = skimage.data.stereo_motorcycle()
    for split, views in VIEWS.items():
        for name, view in views.items():
            photos = (right, left) if view.reversed else (left, right)
            for side, photo in zip(("left", "right"), photos, strict=True):
                folder = DATA / split / side
                folder.mkdir(parents=True, exist_ok=True)
                cut(photo, view).save(folder / f"{name}.jpg", quality=92, optimize=True)
    ground_truth(disparity).save(DISPARITY, optimize=True)


if __name__ == "__main__":
    main()
