"""Makes TensorRT store a tensor, channels last, before a GridSample that reads it many times over.

Its compiler otherwise fuses the elementwise work before the node into it, and repeats that for every sample point.
A 1x1 convolution with identity weights prevents this and changes no finite value. The compiler removes 1x1 pooling,
and an identity MatMul leaves channels first, which is slower than no barrier at all.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from orchestrator.graph.values import Editor, inputs_of, name_of, op_of

_MOST_CHANNELS = 1024


def can_shield(node: ir.Node) -> bool:
    shape = inputs_of(node)[0].shape if op_of(node) == "GridSample" else None
    return shape is not None and len(shape) == 4 and isinstance(shape[1], int) and shape[1] <= _MOST_CHANNELS


def add_barriers(model: ir.Model, names: Collection[str]) -> None:
    """`names` are nodes that `can_shield`, in a typed graph."""
    editor = Editor(model)
    for node in [node for node in model.graph if name_of(node) in names]:
        data = inputs_of(node)[0]
        assert data.shape is not None
        producer = data.producer()
        # In front of a widening Cast, since an FP32 convolution would round its input to TF32.
        widened = producer and op_of(producer) == "Cast" and inputs_of(producer)[0].dtype == ir.DataType.FLOAT16
        reader = producer if producer and widened else node
        source = inputs_of(reader)[0]
        assert source.dtype is not None
        eye = np.eye(int(str(data.shape[1])), dtype=source.dtype.numpy())[:, :, None, None]
        weights = editor.constant(f"{node.name}_identity", ir.Tensor(eye, source.dtype))
        barrier = editor.node("Conv", [source, weights], f"{node.name}_barrier", source.dtype)
        model.graph.insert_before(reader, barrier)
        reader.replace_input_with(0, barrier.outputs[0])
