import numpy as np
import onnx_ir as ir
import pytest

from orchestrator.graph.emulation.probes import measure_ranges
from orchestrator.graph.prepare.normalise import prepare

NESTED = """<ir_version: 9, opset_import: ["": 19]>
g (float[3] x, int64 count, bool flag) => (float[3] y, float[3] z) {
    y = Loop(count, , x) <body = b (int64 i, bool go, float[3] h) => (bool more, float[3] next) {
        more = Identity(go)
        next = If(flag) <
            then_branch = t () => (float[3] doubled) { doubled = Add(h, h) },
            else_branch = e () => (float[3] negated) { negated = Neg(h) }>
    }>
    z = Scan(x) <num_scan_inputs = 1, scan_output_directions = [1], body = s (float v) => (float square) {
        square = Mul(v, v)
    }>
}"""


@pytest.mark.parametrize(
    ("count", "flag", "expected"),
    [(4, True, {"doubled": -48}), (1, False, {"negated": 3}), (0, True, {})],
)
def test_ranges_are_measured_inside_control_flow_and_only_where_it_ran(count, flag, expected):
    feed = {"x": np.float32([1, 2, -3]), "count": np.array(count), "flag": np.array(flag)}
    ranges = measure_ranges(prepare(ir.from_onnx_text(NESTED)).model, [("one", feed)], {"square"})
    assert {name: peak.value for name in ("doubled", "negated") if (peak := ranges.peak(name))} == expected
    assert (ranges.high["square"].value, ranges.least["square"].value) == (9, 1)
