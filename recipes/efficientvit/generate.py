"""Generate a small segmentation network of EfficientViT's design that overflows in FP16, and samples for it.

Its weights are random. ReLU linear attention sums keys times values over all positions and divides only afterwards,
so the sums can pass FP16's limit of 65,504 while the block's input and output stay small.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIZE = 128
CLASSES = 8
HEAD_WIDTH = 16
SAMPLES_PER_SET = 4

GAINS = {
    "/backbone/stages.2/op_list.1": 50.0,
    "/backbone/stages.2/op_list.2": 41.0,
    "/backbone/stages.3/op_list.1": 105.0,
}
"""The scale of each attention block's keys and values, set so that its first MatMul peaks near 2e5."""


class Builder:
    """Adds layers to a graph under the names that PyTorch's exporter would give them. Returns their output's name."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def node(self, name: str, *inputs: str | np.ndarray, **attributes: object) -> str:
        """The operator is the last part of `name`, less any suffix. Arrays become initializers."""
        names = []
        for index, value in enumerate(inputs):
            if isinstance(value, np.ndarray):
                stored = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
                self.initializers.append(numpy_helper.from_array(stored, f"{name}_input_{index}"))
            names.append(value if isinstance(value, str) else self.initializers[-1].name)
        operator = name.rpartition("/")[2].partition("_")[0]
        self.nodes.append(helper.make_node(operator, names, [f"{name}_output_0"], name, **attributes))
        return f"{name}_output_0"

    def conv(
        self,
        scope: str,
        source: str,
        inputs: int,
        outputs: int,
        *,
        kernel: int = 1,
        stride: int = 1,
        group: int = 1,
        gain: float | np.ndarray = 1.0,
    ) -> str:
        weight = self.rng.normal(0, (inputs // group * kernel**2) ** -0.5, (outputs, inputs // group, kernel, kernel))
        bias = self.rng.normal(0, 0.1, outputs)
        return self.node(
            f"{scope}/conv/Conv",
            source,
            weight * np.reshape(gain, (-1, 1, 1, 1)),
            bias * gain,
            kernel_shape=[kernel] * 2,
            pads=[kernel // 2] * 4,
            strides=[stride] * 2,
            group=group,
        )

    def activation(self, scope: str, source: str) -> str:
        return self.node(f"{scope}/act/HardSwish", source)

    def mbconv(self, scope: str, source: str, inputs: int, outputs: int, stride: int = 1) -> str:
        """An inverted bottleneck, with a residual connection where it keeps the size."""
        wide = 2 * inputs
        expand, depth, point = (f"{scope}/main/{part}_conv" for part in ("inverted", "depth", "point"))
        hidden = self.activation(expand, self.conv(expand, source, inputs, wide, gain=1.5))
        hidden = self.conv(depth, hidden, wide, wide, kernel=3, stride=stride, group=wide, gain=1.5)
        hidden = self.conv(point, self.activation(depth, hidden), wide, outputs, gain=0.5 if stride == 1 else 1.0)
        return self.node(f"{scope}/Add", source, hidden) if stride == 1 else hidden

    def rows(self, name: str, source: str, start: int, end: int) -> str:
        return self.node(name, source, np.array([start]), np.array([end]), np.array([2]))

    def linear_attention(self, scope: str, source: str, channels: int, side: int, gain: float) -> str:
        heads = channels // HEAD_WIDTH
        gains = np.tile(np.repeat([1.0, gain, gain], HEAD_WIDTH), heads)
        packed = self.conv(f"{scope}/qkv", source, channels, 3 * channels, gain=gains)
        packed = self.node(f"{scope}/Reshape", packed, np.array([1, heads, 3 * HEAD_WIDTH, side * side]))
        query, key, value = (
            self.rows(f"{scope}/{name}", packed, index * HEAD_WIDTH, (index + 1) * HEAD_WIDTH)
            for index, name in enumerate(("Slice", "Slice_1", "Slice_2"))
        )
        query = self.node(f"{scope}/kernel_func/Relu", query)
        key = self.node(f"{scope}/Transpose", self.node(f"{scope}/kernel_func_1/Relu", key), perm=[0, 1, 3, 2])
        # A row of ones under the values makes the same two products yield the denominator as well.
        value = self.node(f"{scope}/Pad", value, np.array([0, 0, 0, 0, 0, 0, 1, 0]), np.array(1.0))
        sums = self.node(f"{scope}/MatMul_1", self.node(f"{scope}/MatMul", value, key), query)
        numerator = self.rows(f"{scope}/Slice_3", sums, 0, HEAD_WIDTH)
        denominator = self.rows(f"{scope}/Slice_4", sums, HEAD_WIDTH, HEAD_WIDTH + 1)
        mean = self.node(f"{scope}/Div", numerator, self.node(f"{scope}/Add", denominator, np.array(1e-15)))
        mean = self.node(f"{scope}/Reshape_1", mean, np.array([1, channels, side, side]))
        return self.conv(f"{scope}/proj", mean, channels, channels, gain=0.5 / gain)

    def block(self, scope: str, source: str, channels: int, side: int) -> str:
        context = self.linear_attention(f"{scope}/context_module/main", source, channels, side, GAINS[scope])
        mixed = self.node(f"{scope}/context_module/Add", source, context)
        return self.mbconv(f"{scope}/local_module", mixed, channels, channels)

    def resize(self, scope: str, source: str, factor: float) -> str:
        return self.node(f"{scope}/Resize", source, "", np.array([1.0, 1.0, factor, factor]), mode="linear")


def network(rng: np.random.Generator) -> onnx.ModelProto:
    builder = Builder(rng)
    stem = builder.conv("/backbone/input_stem", "image", 3, 8, kernel=3, stride=2)
    features = builder.activation("/backbone/input_stem", stem)
    features = builder.mbconv("/backbone/stages.0/op_list.0", features, 8, 16, stride=2)
    features = builder.mbconv("/backbone/stages.1/op_list.0", features, 16, 16)
    fine = builder.mbconv("/backbone/stages.2/op_list.0", features, 16, 32, stride=2)
    fine = builder.block("/backbone/stages.2/op_list.1", fine, 32, SIZE // 8)
    fine = builder.block("/backbone/stages.2/op_list.2", fine, 32, SIZE // 8)
    coarse = builder.mbconv("/backbone/stages.3/op_list.0", fine, 32, 48, stride=2)
    coarse = builder.block("/backbone/stages.3/op_list.1", coarse, 48, SIZE // 16)

    coarse = builder.resize("/head/input_ops.0", builder.conv("/head/input_ops.0", coarse, 48, 32), 2)
    fused = builder.node("/head/Add", coarse, builder.conv("/head/input_ops.1", fine, 32, 32))
    fused = builder.mbconv("/head/middle", fused, 32, 32)
    builder.resize("/head/output_ops.0", builder.conv("/head/output_ops.0", fused, 32, CLASSES), 8)
    builder.nodes[-1].output[0] = "logits"

    graph = helper.make_graph(
        builder.nodes,
        "efficientvit",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, CLASSES, SIZE, SIZE])],
        builder.initializers,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    return model


def image(rng: np.random.Generator) -> np.ndarray:
    """Shaded discs, in the range of a normalised photo. Steps of 1/16 keep the compressed file small."""
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE
    canvas = np.zeros((3, SIZE, SIZE))
    for radius in (2, *np.geomspace(0.3, 0.04, 30)):  # The first disc covers the whole image.
        centre_x, centre_y = rng.uniform(0, 1, 2)
        colour = rng.uniform(-2, 2, (3, 1, 1)) + rng.normal(0, 0.5) * (y - centre_y)
        canvas = np.where(np.hypot(x - centre_x, y - centre_y) < radius, colour, canvas)
    return (np.round(canvas[None] * 16) / 16).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives model.onnx, calibration/ and validation/")
    folder = parser.parse_args().folder
    rng = np.random.default_rng(1)
    for name in ("calibration", "validation"):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(SAMPLES_PER_SET):
            np.savez_compressed(folder / name / f"{index}.npz", image=image(rng))
    onnx.save(network(np.random.default_rng(0)), folder / "model.onnx")


if __name__ == "__main__":
    main()
