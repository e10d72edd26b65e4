"""Image pairs with known motion, drawn on the training device: textured shapes that slide over a background."""

import math
from typing import NamedTuple

import skimage.data
import torch
from torch import Tensor
from torch.nn import functional

# Never the motorcycle pair: the trained model is judged on it.
PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "camera", "brick", "gravel", "grass", "coins")
TEXTURE_SIZE = 384
LAYERS = 9


class Batch(NamedTuple):
    left: Tensor
    right: Tensor
    flow: Tensor
    """Batch x 2 x H x W, from left to right, in pixels."""
    visible: Tensor
    """Batch x 1 x H x W: whether a pixel of the left image can be seen in the right one."""


class Scenes:
    def __init__(self, height: int, width: int, textures: int, device: torch.device, seed: int) -> None:
        self.height, self.width, self.device = height, width, device
        self.generator = torch.Generator(device).manual_seed(seed)
        self.x = torch.arange(width, device=device) - (width - 1) / 2
        self.y = torch.arange(height, device=device)[:, None] - (height - 1) / 2
        drawn = self.drawn_textures(textures - textures // 2)
        colours = torch.cat([drawn, self.photo_textures(textures // 2)])
        outlines = self.noise(textures, 1, 8) + 0.4 * self.noise(textures, 1, 24)
        self.textures = torch.cat([colours, outlines], dim=1)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def normal(self, deviation: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device).normal_(0, deviation, generator=self.generator)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def noise(self, count: int, channels: int, cells: int) -> Tensor:
        return functional.interpolate(self.normal(1, count, channels, cells, cells), TEXTURE_SIZE, mode="bicubic")

    def drawn_textures(self, count: int) -> Tensor:
        """Overlapping boxes and ellipses of all sizes, shaded by noise at several scales."""
        axis = torch.arange(TEXTURE_SIZE, device=self.device)
        canvas = self.uniform(0, 1, count, 3, 1, 1)
        each = (count, 1, 1, 1)
        largest = self.log_uniform(25, 150, *each)
        for _ in range(150):
            x, y = (
                axis - self.uniform(0, TEXTURE_SIZE, *each),
                axis[:, None] - self.uniform(0, TEXTURE_SIZE, *each),
            )
            x, y = rotate(x, y, self.uniform(0, math.pi, *each))
            x, y = (side / (1 + largest * self.log_uniform(0.03, 1, *each)) for side in (x, y))
            colour = self.uniform(0, 1, *each) + self.normal(0.12, count, 3, 1, 1)
            canvas = torch.where(self.radius(x, y) < 1, colour, canvas)
        for cells in (4, 12, 32, 80, 192):
            grain = self.noise(count, 1, cells) + 0.3 * self.noise(count, 3, cells)
            canvas = canvas + grain * self.log_uniform(0.004, 0.1, *each)
        return functional.avg_pool2d(canvas.clamp(0, 1), 3, 1, 1, count_include_pad=False)

    def photo_textures(self, count: int) -> Tensor:
        photos = [torch.tensor(getattr(skimage.data, name)(), device=self.device) / 255 for name in PHOTOS]
        crops = []
        for index, (zoom, down, across) in enumerate(self.uniform(0, 1, count, 3).tolist()):
            photo = torch.atleast_3d(photos[index % len(photos)]).expand(-1, -1, 3).permute(2, 0, 1)
            height, width = photo.shape[1:]
            side = int(min(height, width) * (0.6 + 0.4 * zoom))
            top, left = int(down * (height - side)), int(across * (width - side))
            crop = photo[None, :, top : top + side, left : left + side]
            crops.append(functional.interpolate(crop, TEXTURE_SIZE, mode="bilinear", antialias=True))
        return torch.cat(crops)

    def radius(self, x: Tensor, y: Tensor) -> Tensor:
        """Distance from the centre, which is 1 on the outline of a box or of an ellipse, chosen at random."""
        is_box = self.uniform(0, 1, len(x), *[1] * (x.ndim - 1)) < 0.5
        return torch.where(is_box, torch.maximum(x.abs(), y.abs()), torch.hypot(x, y))

    def motions(self, count: int) -> tuple[Tensor, Tensor]:
        """Each layer's affine motion, as a shift (2 x layers x 1 x 1) and a gradient (2 x 2 x layers x 1 x 1).

        Half of the scenes move sideways only, as between the cameras of a stereo rig.
        """
        scene, layer = (count, 1, 1, 1), (count, LAYERS, 1, 1)
        shift = self.uniform(-48, 48, 2, *scene) + self.normal(1, 2, *layer) * self.log_uniform(3, 20, *scene)
        shift *= self.width / 384
        gradient = self.normal(1, 2, 2, *layer) * self.uniform(0, 0.06, *scene)
        gradient[0, 1] *= 1.6  # A floor's motion grows quickly towards the bottom of the image.
        vertical = self.uniform(-0.7, 0.7, *scene).relu()
        shift[1] *= vertical
        gradient[1] *= vertical
        return shift.flatten(1, 2), gradient.clamp(-0.25, 0.25).flatten(2, 3)

    def paint(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Colour and opacity of every layer. `x` and `y` are layers x 2 frames x H x W, in the left image's pixels."""
        count = len(x)
        each = (count, 1, 1, 1)
        x = x - self.uniform(-0.5, 0.5, *each) * self.width
        y = y - self.uniform(-0.5, 0.5, *each) * self.height
        x, y = rotate(x, y, self.uniform(-math.pi, math.pi, *each))
        zoom = self.log_uniform(0.5, 1.6, *each) * 2 / TEXTURE_SIZE
        grid = torch.stack([torch.addcmul(self.uniform(-0.5, 0.5, *each), side, zoom) for side in (x, y)], dim=-1)
        chosen = torch.randint(len(self.textures), (count,), device=self.device, generator=self.generator)
        sampled = functional.grid_sample(
            self.textures[chosen], grid.flatten(1, 2), padding_mode="reflection", align_corners=False
        ).unflatten(2, (2, self.height))

        length = self.log_uniform(0.08, 0.4, *each) * self.width
        breadth = length * self.log_uniform(0.12, 1, *each)
        inside = 1 - self.radius(x / length, y / breadth) + sampled[:, 3] * self.uniform(-0.2, 0.5, *each).relu()
        opacity = (inside * breadth + 0.5).clamp(0, 1)

        contrast = self.uniform(0.25, 1.2, count, 1, 1, 1, 1) * (1 + self.normal(0.15, count, 3, 1, 1, 1))
        level = self.uniform(0.2, 0.7, count, 1, 1, 1, 1) + self.normal(0.07, count, 3, 1, 1, 1)
        return torch.addcmul(level - 0.5 * contrast, sampled[:, :3], contrast), opacity

    def photograph(self, frames: Tensor) -> Tensor:
        """Gives each frame (scenes x 3 x 2 x H x W) an exposure, uneven light and sensor noise of its own."""
        count = len(frames)
        each = (count, 1, 2, 1, 1)
        light = 1 + self.normal(0.04, *each) + self.normal(0.015, count, 3, 2, 1, 1)
        light = light + self.normal(0.06, *each) * self.x / self.width
        grain = self.normal(1, *frames.shape) * self.uniform(0, 0.015, count, 1, 1, 1, 1)
        return (frames * light + grain).clamp(0, 1) * 255

    def batch(self, count: int) -> Batch:
        (shift_x, shift_y), ((xx, xy), (yx, yy)) = self.motions(count)
        flow_x = shift_x + xx * self.x + xy * self.y
        flow_y = shift_y + yx * self.x + yy * self.y

        # Where each pixel of the right image was in the left one: the inverse of the affine motion.
        moved_x, moved_y = self.x - shift_x, self.y - shift_y
        determinant = (1 + xx) * (1 + yy) - xy * yx
        origin_x = (1 + yy) / determinant * moved_x - xy / determinant * moved_y
        origin_y = (1 + xx) / determinant * moved_y - yx / determinant * moved_x
        colour, opacity = self.paint(
            torch.stack([self.x.expand_as(origin_x), origin_x], dim=1),
            torch.stack([self.y.expand_as(origin_y), origin_y], dim=1),
        )
        colour, opacity = colour.unflatten(0, (count, LAYERS)), opacity.unflatten(0, (count, LAYERS))

        frames = colour[:, 0]  # The first layer is the background, and covers everything.
        for layer in range(1, LAYERS):
            frames = torch.lerp(frames, colour[:, layer], opacity[:, layer, None])
        depth_order = torch.arange(LAYERS, device=self.device, dtype=torch.uint8).view(-1, 1, 1, 1)
        top_left, top_right = ((opacity > 0.5) * depth_order).amax(1).long().split(1, dim=1)

        flow_x, flow_y = (part.unflatten(0, (count, LAYERS)).gather(1, top_left) for part in (flow_x, flow_y))
        target = torch.stack([(self.x + flow_x) * 2 / self.width, (self.y + flow_y) * 2 / self.height], dim=-1)
        # Counting layers from 1 keeps them apart from the zeros outside the image.
        seen = functional.grid_sample(top_right + 1.0, target[:, 0], mode="nearest", align_corners=False)
        left, right = self.photograph(frames).unbind(2)
        return Batch(left, right, torch.cat([flow_x, flow_y], dim=1), seen == top_left + 1)


def rotate(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return torch.addcmul(cos * x, sin, y), torch.addcmul(cos * y, -sin, x)
