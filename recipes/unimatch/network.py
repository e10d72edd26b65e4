"""A compact optical flow network of the gmflow-scale1 design (Xu et al., "Unifying Flow, Stereo and Depth Estimation").

Flow is read off a softmax over all positions of the other image, so the network averages coordinates. That
arithmetic stays in FP32 during mixed-precision training.
"""

from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

STRIDE = 8
CHANNELS = 96
SCALE = CHANNELS**-0.5


class Estimate(NamedTuple):
    correlation: Tensor
    """Batch x cells x cells: how well each cell of the left image matches each cell of the right one."""
    matched: Tensor
    """Batch x 2 x H/8 x W/8: the flow before propagation, in cells."""
    flow: Tensor
    """Batch x 2 x H x W, in pixels."""


def tokens(features: Tensor) -> Tensor:
    return features.flatten(2).transpose(1, 2)


def similarity(queries: Tensor, keys: Tensor) -> Tensor:
    return queries @ keys.transpose(1, 2) * SCALE


def near_identity() -> nn.Linear:
    """A query or key projection that attends to similar, nearby cells from the first step of training."""
    layer = nn.Linear(CHANNELS, CHANNELS, bias=False)
    with torch.no_grad():
        layer.weight.mul_(0.2).add_(0.8 * torch.eye(CHANNELS))
    return layer


def quiet_norm() -> nn.LayerNorm:
    """A LayerNorm whose branch starts small, so that an untrained block does not drown the encoder's features."""
    norm = nn.LayerNorm(CHANNELS)
    nn.init.constant_(norm.weight, 0.1)
    return norm


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.norm1 = nn.InstanceNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm2 = nn.InstanceNorm2d(outputs)
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, stride, stride)

    def forward(self, features: Tensor) -> Tensor:
        branch = self.norm1(self.conv1(features)).relu()
        return (self.shortcut(features) + self.norm2(self.conv2(branch))).relu()


def encoder() -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            stem=nn.Conv2d(3, 32, 7, 2, 3, bias=False),
            norm=nn.InstanceNorm2d(32),
            relu=nn.ReLU(),
            layer1=Residual(32, 48, stride=2),
            layer2=Residual(48, 48),
            layer3=Residual(48, 80, stride=2),
            layer4=Residual(80, 80),
            project=nn.Conv2d(80, CHANNELS, 1),
        )
    )


class SinePositions(nn.Module):
    """Rows are coded in one half of the channels and columns in the other, as two small tables."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        half = CHANNELS // 2
        self.register_buffer("rows", functional.pad(self.table(rows), (0, half)).T[:, :, None].contiguous())
        self.register_buffer("columns", functional.pad(self.table(columns), (half, 0)).T[:, None, :].contiguous())

    @staticmethod
    def table(length: int) -> Tensor:
        angles = torch.arange(length)[:, None] * 0.6 * torch.logspace(0, -1.3, CHANNELS // 4)
        return torch.cat([angles.sin(), angles.cos()], dim=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.rows + self.columns


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query = near_identity()
        self.key = near_identity()
        self.value = nn.Linear(CHANNELS, CHANNELS, bias=False)
        self.merge = nn.Linear(CHANNELS, CHANNELS, bias=False)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        query, key, value = self.query(source), self.key(target), self.value(target)
        if self.training:
            message = functional.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None]).squeeze(1)
        else:  # Spelled out, so that it is exported as MatMul, Mul, Softmax, MatMul.
            message = similarity(query, key).softmax(-1) @ value
        return self.merge(message)


class Block(nn.Module):
    """Self-attention, then cross-attention. The batch holds all left images followed by all right ones."""

    def __init__(self) -> None:
        super().__init__()
        self.self_attn = Attention()
        self.norm1 = quiet_norm()
        self.cross_attn = Attention()
        self.norm2 = nn.LayerNorm(CHANNELS)
        self.expand = nn.Linear(2 * CHANNELS, 2 * CHANNELS)
        self.reduce = nn.Linear(2 * CHANNELS, CHANNELS)
        self.norm3 = quiet_norm()

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.norm1(self.self_attn(features, features))
        left, right = features.chunk(2)
        message = self.norm2(self.cross_attn(features, torch.cat([right, left])))
        hidden = functional.gelu(self.expand(torch.cat([features, message], dim=-1)))
        return features + self.norm3(self.reduce(hidden))


class Matching(nn.Module):
    """Global correlation: a cell's flow is the expected position of its match, less its own."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        positions = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
        self.register_buffer("grid", positions.flip(1).float())

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        correlation = similarity(left, right)
        return correlation, correlation.softmax(-1) @ self.grid - self.grid


class Propagation(nn.Module):
    """Cells without a match, hidden or out of view, take their flow from cells that look like them."""

    def __init__(self) -> None:
        super().__init__()
        self.query = near_identity()
        self.key = near_identity()

    def forward(self, features: Tensor, flow: Tensor) -> Tensor:
        return similarity(self.query(features), self.key(features)).softmax(-1) @ flow


class ConvexUpsampler(nn.Module):
    """Each pixel's flow is a learned convex combination of the 3x3 cells around it."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.cells = (rows, columns)
        self.hidden = nn.Conv2d(CHANNELS + 2, 64, 3, padding=1)
        self.weights = nn.Conv2d(64, 9 * STRIDE**2, 1)

    def forward(self, features: Tensor, flow: Tensor) -> Tensor:
        logits = self.weights(self.hidden(torch.cat([features, flow], dim=1)).relu())
        weights = logits.reshape(-1, 1, 9, STRIDE**2, *self.cells).softmax(2)
        padded = functional.pad(flow * STRIDE, (1, 1, 1, 1), mode="replicate")
        neighbours = functional.unfold(padded, 3).reshape(-1, 2, 9, 1, *self.cells)
        fine = (weights * neighbours).sum(2).reshape(-1, 2 * STRIDE**2, *self.cells)
        return functional.pixel_shuffle(fine, STRIDE)


class FlowNetwork(nn.Module):
    """Takes two RGB batches in 0..255 of one fixed size, and gives the flow from left to right in pixels."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.cells = (height // STRIDE, width // STRIDE)
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))
        self.backbone = encoder()
        self.positions = SinePositions(*self.cells)
        self.transformer = nn.Sequential(OrderedDict(block1=Block(), block2=Block()))
        self.matching = Matching(*self.cells)
        self.propagation = Propagation()
        self.upsampler = ConvexUpsampler(*self.cells)

    def as_map(self, sequence: Tensor, channels: int) -> Tensor:
        return sequence.transpose(1, 2).reshape(-1, channels, *self.cells)

    def estimate(self, left: Tensor, right: Tensor) -> Estimate:
        images = (torch.cat([left, right]) - self.mean) / self.std
        features = self.transformer(tokens(self.positions(self.backbone(images))))
        left_features, right_features = features.chunk(2)
        # The position tables are FP32, so the residual stream that arrives here is FP32 under autocast too.
        with torch.autocast(left.device.type, enabled=False):
            correlation, matched = self.matching(left_features, right_features)
            propagated = self.propagation(left_features, matched)
        flow = self.upsampler(self.as_map(left_features, CHANNELS), self.as_map(propagated, 2))
        return Estimate(correlation, self.as_map(matched, 2), flow)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return self.estimate(left, right).flow
