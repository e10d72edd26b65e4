"""Small pictures of image-like outputs: reference, candidate and difference."""

import base64
import io

import numpy as np
from PIL import Image

from orchestrator.core.measurements import Pictures
from orchestrator.samples.store import Array

_LEAST_SIDE = 8
_MOST_SIDE = 288
_NOT_FINITE = (0, 255, 255)
_HEAT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])


def draw(reference: Array, candidate: Array, sample: str) -> Pictures | None:
    """Pictures of the batch's worst row, both sides on the reference's scale. None if the output is no image."""
    axes = _image_axes(reference)
    if axes is None or reference.shape != candidate.shape:
        return None
    expected, actual = (np.expand_dims(side, axes[0]).transpose(axes[1]) for side in (reference, candidate))
    difference = np.abs(np.subtract(actual, expected, dtype=np.float64))
    difference[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
    row = int(np.argmax(difference.sum(axis=(1, 2, 3))))  # argmax prefers NaN
    worst = difference[row].max(axis=-1)
    largest = float(worst.max(where=np.isfinite(worst), initial=0))
    step = -(-max(worst.shape) // _MOST_SIDE)
    small, other = expected[row, ::step, ::step], actual[row, ::step, ::step]
    worst = _largest_of_blocks(worst, step)
    sides = np.stack([small, other])
    left, right = _pngs(_colours(sides, small), np.isfinite(sides).all(axis=-1))
    # The root keeps the bulk of the error visible beside a few outliers.
    (heat,) = _pngs(_heat(np.sqrt(worst[None] / (largest or 1))), np.isfinite(worst[None]))
    return Pictures(sample=sample, reference=left, candidate=right, difference=heat, difference_max=largest)


def _image_axes(array: Array) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The axes to add, and the order then to take, for `[batch, height, width, channels]`."""
    shape = array.shape
    last, first = (0, 1, 2, 3), (0, 2, 3, 1)
    if not array.size or array.ndim not in (2, 3, 4):
        return None
    if array.ndim > 2 and shape[-1] <= 4 and min(shape[-3:-1]) >= _LEAST_SIDE:
        return (0,) * (4 - array.ndim), last
    if min(shape[-2:]) < _LEAST_SIDE:
        return None
    if array.ndim == 4:
        return (), first
    if not _is_smooth(array[0] if array.ndim == 3 else array):
        return None
    if array.ndim == 3 and shape[0] in (2, 3) and array.dtype.kind == "f":
        return (0,), first
    return ((0, 3) if array.ndim == 2 else (3,)), last


def _is_smooth(plane: Array) -> bool:
    """Shape alone cannot tell a depth map from a table of logits, but in a picture neighbours are alike."""
    values = np.nan_to_num(plane.astype(np.float64), posinf=0, neginf=0)
    spread = np.abs(values - values.mean()).mean()
    return all(np.abs(np.diff(values, axis=axis)).mean() < spread / 2 for axis in (0, 1))


def _largest_of_blocks(plane: Array, step: int) -> Array:
    """Shrink without losing a single bad pixel."""
    for axis in (0, 1):
        plane = np.maximum.reduceat(plane, np.arange(0, plane.shape[axis], step), axis=axis)
    return plane


def _colours(image: Array, reference: Array) -> Array:
    """`[..., channels]` as RGB from 0 to 1."""
    channels = image.shape[-1]
    is_class_map = channels == 1 and reference.dtype.kind in "iu" and reference.dtype != np.uint8
    image, reference = (np.nan_to_num(side.astype(np.float64), posinf=0, neginf=0) for side in (image, reference))
    if is_class_map or channels > 3:
        classes = image[..., 0] if is_class_map else image.argmax(axis=-1)
        # Steps of the golden ratio keep the hues of neighbouring classes far apart.
        return 0.15 + 0.7 * _hue(classes * 0.618 + 0.6)
    if channels == 2:
        length = np.linalg.norm(image, axis=-1) / (np.linalg.norm(reference, axis=-1).max() or 1)
        direction = np.arctan2(image[..., 1], image[..., 0]) / (2 * np.pi)
        return np.asarray(1 - np.clip(length, 0, 1)[..., None] * (0.92 - 0.62 * _hue(direction)))
    return np.broadcast_to((image - reference.min()) / (np.ptp(reference) or 1), (*image.shape[:-1], 3))


def _hue(turns: Array) -> Array:
    return np.asarray(np.clip(np.abs((turns[..., None] * 6 + (0, 4, 2)) % 6 - 3) - 1, 0, 1))


def _heat(level: Array) -> Array:
    stops = np.linspace(0, 1, len(_HEAT))
    steps = np.round(np.nan_to_num(level, posinf=1) * 32) / 32  # few colours make a small file
    return np.stack([np.interp(steps, stops, channel / 255) for channel in _HEAT.T], axis=-1)


def _pngs(rgb: Array, finite: Array) -> list[str]:
    """The pictures share one palette, or equal values would look different."""
    pixels = (np.clip(rgb, 0, 1) * 255).round().astype(np.uint8)
    pixels[~finite] = _NOT_FINITE
    count, height, width = finite.shape
    strip = Image.fromarray(np.concatenate(pixels)).quantize(256, Image.Quantize.MAXCOVERAGE)
    files = [io.BytesIO() for _ in range(count)]
    for index, file in enumerate(files):
        strip.crop((0, index * height, width, (index + 1) * height)).save(file, "PNG")
    return [base64.b64encode(file.getvalue()).decode("ascii") for file in files]
