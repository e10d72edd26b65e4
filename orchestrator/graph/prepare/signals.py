"""PyTorch exports an STFT's signal without its last axis, which ONNX Runtime takes and ONNX's inference does not."""

import numpy as np
import onnx_ir as ir

from orchestrator.graph.values import Editor, inputs_of, op_of


def give_signals_their_last_axis(model: ir.Model) -> bool:
    """Return whether any lacked it."""
    transforms = [node for node in model.graph.all_nodes() if op_of(node) == "STFT"]
    flat = [node for node in transforms if len(inputs_of(node)[0].shape or ()) == 2]
    editor = Editor(model) if flat else None
    for node in flat:
        assert editor is not None
        signal, axis = inputs_of(node)[0], editor.constant("last_axis", np.array([2], np.int64))
        column = editor.node("Unsqueeze", [signal, axis], f"{signal.name}_real", signal.dtype)
        node.replace_input_with(0, editor.after(signal, column))
    return bool(flat)
