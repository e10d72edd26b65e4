"""Cuts one module out of a model, with the inputs that it gets on the model's samples.

    python benchmarks/slice_model.py SOURCE TARGET PREFIX [--without-casts]

SOURCE and TARGET are folders of `model.onnx` and `samples/*.npz`. The names of its nodes start with PREFIX.
It has to read a single tensor, through its first convolution or product, and to end in its last node.
`--without-casts` drops its Casts from FP32 to FP32, which are what `.float()` leaves in an export.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.utils
import onnxruntime


def drop_idle_casts(graph: onnx.GraphProto) -> None:
    floats = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    for cast in [node for node in graph.node if node.op_type == "Cast" and {*node.input, *node.output} <= floats]:
        graph.node.remove(cast)
        for node in graph.node:
            node.input[:] = [cast.input[0] if name == cast.output[0] else name for name in node.input]


def main(source: Path, target: Path, prefix: str, *, without_casts: bool) -> None:
    model = onnx.shape_inference.infer_shapes(onnx.load(source / "model.onnx"), data_prop=True)
    nodes = [node for node in model.graph.node if node.name.startswith(prefix)]
    start = next(node.input[0] for node in nodes if node.op_type in ("Conv", "MatMul"))
    ends = [start, nodes[-1].output[0]]
    extractor = onnx.utils.Extractor(model)
    before = extractor.extract_model([value.name for value in model.graph.input], ends)
    session = onnxruntime.InferenceSession(before.SerializeToString())
    (target / "samples").mkdir(parents=True, exist_ok=True)
    for sample in sorted((source / "samples").glob("*.npz")):
        arrays = session.run(ends, dict(np.load(sample)))
        np.savez(target / "samples" / sample.name, **{start: arrays[0]})
    part = extractor.extract_model(ends[:1], ends[1:])
    for value, array in zip((part.graph.input[0], part.graph.output[0]), arrays, strict=True):
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, array.shape))
    if without_casts:
        drop_idle_casts(part.graph)
    onnx.save(part, target / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], without_casts="--without-casts" in sys.argv[4:])
