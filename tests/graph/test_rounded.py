"""What is rounded into a size or an index stays in FP32."""

import numpy as np

from tests.graph.support import convert, parse

WEIGHTS = {"w": (4, 4), "zero": np.int64(0), "one": np.int64(1)}
DURATIONS = """hidden = MatMul(x, w)  long = Exp(hidden)  whole = Ceil(long)  sum = ReduceSum<keepdims=0>(whole)
    count = Cast<to=7>(sum)  frames = Range(zero, count, one)  ends = CumSum(whole, one)"""


def in_fp32(text, outputs, *rules):
    plan = convert(parse(f"(float[4,4] x) => ({outputs}) {{ {text} }}", **WEIGHTS), *rules).plan
    return {name for name, choice in plan.nodes.items() if choice.precision == "fp32"}


def test_everything_behind_a_size_and_the_positions_that_it_counts():
    text, outputs = f"{DURATIONS}  y = MatMul(hidden, w)", "float[4,4] y, int64[n] frames, float[4,4] ends"
    assert in_fp32(text, outputs) - {"count"} == {"hidden", "long", "whole", "sum", "ends"}
    assert "hidden" not in in_fp32(text, outputs, {"name": "hidden", "precision": "fp16"})


def test_a_model_whose_every_product_decides_a_size_still_gets_fp16():
    assert in_fp32(DURATIONS, "int64[n] frames") - {"count"} == {"long", "whole", "sum"}


def test_behind_an_index_only_the_arithmetic_since_the_last_product():
    text = "at = MatMul(x, w)  far = Abs(at)  low = Floor(far)  i = Cast<to=7>(low)  j = Min(i, one)  y = Gather(x, j)"
    assert in_fp32(text, "float[4,4,4] y") - {"i", "y"} == {"far", "low"}


def test_whole_numbers_that_are_only_an_output_change_nothing():
    assert not in_fp32("at = MatMul(x, w)  low = Floor(at)  y = Cast<to=7>(low)", "int64[4,4] y")
