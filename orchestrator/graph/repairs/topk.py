"""Takes a long TopK in rounds that TensorRT allows."""

import math

import onnx_ir as ir

from orchestrator.graph.repairs.repair import Repair, Results
from orchestrator.graph.repairs.writer import Writer
from orchestrator.graph.support.forms import MOST_K, greatest_k
from orchestrator.graph.support.view import setting
from orchestrator.graph.values import inputs_of


class TopKInRounds(Repair):
    """It takes 3,840 values at a time, and strikes them out before the next round."""

    name = "topk_in_rounds"
    ops = "TopK"

    def write(self, w: Writer, node: ir.Node) -> Results:
        x, k = inputs_of(node)
        axis, largest, most = setting(node, "axis", -1), setting(node, "largest", 1), greatest_k(k, w.view)
        assert most is not None
        assert x.dtype is not None
        worst: float = -math.inf if largest else math.inf
        if x.dtype.is_integer():
            worst = int(x.dtype.min if largest else x.dtype.max)
        exact = w.view.is_constant(k)
        if not exact:  # The axis may be shorter than the rounds.
            padding = [
                *[0] * w.rank(x),
                *(w.Max(w.Sub(most, w.size(x, axis)), 0) if i == axis % w.rank(x) else 0 for i in range(w.rank(x))),
            ]
            x = w.Pad(x, padding, w.value(worst, x.dtype))
        rounds = []
        for start in range(0, most, MOST_K):
            found = w.emit("TopK", [x, [min(MOST_K, most - start)]], {"axis": axis, "largest": largest}, 2)
            rounds.append(found)
            x = w.ScatterElements(x, found[1], w.Expand(w.value(worst, x.dtype), w.Shape(found[1])), axis=axis)
        joined = [w.Concat(*column, axis=axis) for column in zip(*rounds, strict=True)]
        return joined if exact else [w.part(each, axis, 0, k) for each in joined]
