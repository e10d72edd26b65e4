"""Graphs that resemble a site, or in which one site changes another, under the whole catalogue at once."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from orchestrator.graph.prepare.normalise import prepare
from orchestrator.graph.rewrites.catalogue import CATALOGUE, apply_rewrites
from tests.graph.rewriting import feed_for, parse

ATTEND = """keys = Transpose<perm = [0, 2, 1]>(q)  scores = MatMul(q, keys)
    shares = Softmax<axis = -1>(scores)  y = MatMul(shares, q)"""
NORM = "(float[n,6,8] x, float[8] wg, float[8] ws, float[8,4] w, float[4] wb) => (float[?,?,?] y)"
PROJECT = f"product = MatMul(rows, w)  q = Add(product, wb)  {ATTEND}"
GELU = "<float root = {1.4142135}, float one = {1}, float half = {0.5}, float two = {2}, float many = {4}>"


def spelled(source, result):
    return f"""m{result} = ReduceMean({source}, last)  c{result} = Sub({source}, m{result})
        s{result} = Pow(c{result}, two)  v{result} = ReduceMean(s{result}, last)  p{result} = Add(v{result}, tiny)
        r{result} = Sqrt(p{result})  {result} = Div(c{result}, r{result})"""


def through_gemm(gemm):
    return f"""(float[n,6,8] x, float[8] wg, float[8] ws, float[8,8] w, float[8] wb, float[1,1] wc)
        => (float[?,?,?] y) <int64[2] merged = {{-1, 8}}, int64[3] split = {{-1, 6, 8}}> {{
        normal = LayerNormalization(x, wg, ws)  flat = Reshape(normal, merged)
        product = {gemm}  q = Reshape(product, split)  {ATTEND} }}"""


def split_after(activation, cut="a, b = Split<axis = 1>(whole, halves)"):
    return f"""(float[n,3,4,4] x, float[4,3,1,1] w, float[4,1,1] wc) => (float[?,?,?,?] y)
        <int64[2] halves = {{2, 2}}, int64[1] one = {{1}}, int64[1] three = {{3}}, int64[1] four = {{4}}> {{
        c = Conv(x, w)  {activation}  {cut}  y = Concat<axis = 1>(b, a) }}"""


TRAPS = {
    "summed Convs of which one is broadcast": """(float[n,3,4,4] x, float[2,3,1,1] w) => (float[?,?,?,?] y) {
        p = GlobalMaxPool(x)  a = Conv(x, w)  b = Conv(p, w)  y = Add(a, b) }""",
    "summed Convs whose windows are shifted": """(float[n,3,4,4] x, float[2,3,2,2] w, float[2,3,1,1] wc)
        => (float[?,?,?,?] y) { a = Conv<pads = [2, 2, 0, 0]>(x, w)  b = Conv<pads = [0, 0, 1, 1]>(x, wc)
        y = Add(a, b) }""",
    "summed Convs of which one is dilated": """(float[n,3,4,4] x, float[2,3,3,3] w) => (float[?,?,?,?] y) {
        a = Conv<pads = [2, 2, 2, 2], dilations = [2, 2]>(x, w)  b = Conv<pads = [1, 1, 1, 1]>(x, w)
        y = Add(a, b) }""",
    "three summed Convs": """(float[n,3,4,4] x, float[2,3,1,1] w, float[2,3,1,1] wc) => (float[?,?,?,?] y) {
        t = Tanh(x)  a = Conv(x, w)  b = Conv(x, wc)  c = Conv(t, w)  s = Add(a, b)  y = Add(s, c) }""",
    "a Conv that is added to itself": """(float[n,3,4,4] x, float[2,3,1,1] w) => (float[?,?,?,?] y) {
        a = Conv(x, w)  y = Add(a, a) }""",
    "a Split behind a factor for each channel": split_after("whole = Mul(c, wc)"),
    "a Split behind a Softmax of all channels": split_after("whole = Softmax<axis = 1>(c)"),
    "a Split of the rows": split_after("whole = Relu(c)", "a, b = Split<axis = 2>(whole, halves)"),
    "Slices that overlap": split_after(
        "whole = Relu(c)", "a = Slice(whole, one, three, one)  b = Slice(whole, one, four, one)"
    ),
    "a residual sum whose branch is broadcast": """(float[n,3,4,4] x, float[2,6,1,1] w) => (float[?,?,?,?] y) {
        f = GlobalMaxPool(x)  sum = Add(x, f)  both = Concat<axis = 1>(x, sum)  y = Conv(both, w) }""",
    "a residual sum that a grouped Conv reads": """(float[n,3,4,4] x, float[2,3,1,1] w) => (float[?,?,?,?] y) {
        f = Tanh(x)  sum = Add(x, f)  both = Concat<axis = 1>(x, sum)  y = Conv<group = 2>(both, w) }""",
    "a Gemm that scales its bias": through_gemm("Gemm<beta = 2.0>(flat, w, wb)"),
    "a Gemm with one bias for all": through_gemm("Gemm(flat, w, wc)"),
    "three products in a row": """(float[n,4,4] a, float[n,4,5] v) => (float[?,?,?] y) {
        first = MatMul(a, v)  second = MatMul(a, first)  y = MatMul(a, second) }""",
    "a product with itself": """(float[5,3] k, float[3,5] v) => (float[?,?] y) {
        summary = MatMul(k, v)  y = MatMul(summary, summary) }""",
    "attention whose weights are read again": """(float[n,6,8] q) => (float[?,?,?] y) {
        keys = Transpose<perm = [0, 2, 1]>(q)  scores = MatMul(q, keys)  shares = Softmax<axis = -1>(scores)
        mixed = MatMul(shares, q)  y = Concat<axis = 2>(mixed, shares) }""",
    "attention whose weights are its values": """(float[n,6,8] q) => (float[?,?,?] y) {
        keys = Transpose<perm = [0, 2, 1]>(q)  scores = MatMul(q, keys)  shares = Softmax<axis = -1>(scores)
        y = MatMul(shares, shares) }""",
    "attention over the queries": """(float[n,6,8] q) => (float[?,?,?] y) {
        keys = Transpose<perm = [0, 2, 1]>(q)  scores = MatMul(q, keys)  shares = Softmax<axis = 1>(scores)
        y = MatMul(shares, q) }""",
    "scores that are added to the next attention's": """(float[n,6,8] q) => (float[?,?,?] y) {
        keys = Transpose<perm = [0, 2, 1]>(q)  scores = MatMul(q, keys)  shares = Softmax<axis = -1>(scores)
        mixed = MatMul(shares, q)  again = MatMul(mixed, keys)  both = Add(again, scores)
        later = Softmax<axis = -1>(both)  y = MatMul(later, q) }""",
    "a Reshape of the scores that copies their number": """(float[2,6,8] q) => (float[?,?,?] y)
        <int64[4] apart = {-1, 1, 0, 6}, int64[3] back = {-1, 6, 6}> {
        keys = Transpose<perm = [0, 2, 1]>(q)  scores = MatMul(q, keys)  rows = Reshape(scores, apart)
        capped = Tanh(rows)  again = Reshape(capped, back)  shares = Softmax<axis = -1>(again)
        y = MatMul(shares, q) }""",
    "scores that are divided as integers": """(float[n,3,8] q) => (float[?,?,?] y) <int32[3] by = {1, 2, 3}> {
        keys = Transpose<perm = [0, 2, 1]>(q)  scores = MatMul(q, keys)  whole = Cast<to = 6>(scores)
        less = Div(whole, by)  real = Cast<to = 1>(less)  shares = Softmax<axis = -1>(real)  y = MatMul(shares, q) }""",
    "a split behind hundreds of Concats": f"""(float[n,2,1] a) => (float[?,?,?] y) {{ c0 = Concat<axis = 1>(a, a)
        {" ".join(f"c{step + 1} = Concat<axis = 2>(c{step}, c0)" for step in range(500))}
        y, rest = Split<axis = 1, num_outputs = 2>(c500) }}""",
    "a split of a split": """(float[n,2,3] a, float[n,1,3] b) => (float[?,?,?] y)
        <int64[2] outer = {3, 2}, int64[2] inner = {2, 1}> {
        all = Concat<axis = 1>(a, b, a)  front, back = Split<axis = 1>(all, outer)
        first, second = Split<axis = 1>(front, inner)  y = Concat<axis = 1>(second, back, first) }""",
    "a split behind a Reshape that moves the axis": """(float[n,2,4] a, float[n,2,4] b) => (float[?,?,?] y)
        <int64[3] other = {2, 4, -1}, int64[2] halves = {2, 2}> {
        all = Concat<axis = 1>(a, b)  moved = Reshape(all, other)  y, rest = Split<axis = 1>(moved, halves) }""",
    "a slice that gives an input back": """(float[n,2] a, float[n,3] b) => (float[?,?] y)
        <int64[1] from = {2}, int64[1] to = {9}, int64[1] axes = {1}> {
        all = Concat<axis = 1>(a, b)  y = Slice(all, from, to, axes) }""",
    "three convolutions in a row": """(float[n,4,5,5] x, float[4,1,3,3] wa, float[4,1,1,1] wb, float[3,4,1,1] wc)
        => (float[?,?,?,?] y) { a = Conv<group = 4>(x, wa)  b = Conv<group = 4>(a, wb)  y = Conv(b, wc) }""",
    "a slice with steps and no axes": f"""{NORM}
        <int64[2] from = {{0, 0}}, int64[2] to = {{9, 6}}, int64[2] by = {{1, 2}}> {{
        normal = LayerNormalization(x, wg, ws)  rows = Slice(normal, from, to, , by)  {PROJECT} }}""",
    "a pad with axes and no value": f"""{NORM} <int64[2] none = {{0, 0}}, int64[1] axes = {{1}}> {{
        normal = LayerNormalization(x, wg, ws)  rows = Pad(normal, none, , axes)  {PROJECT} }}""",
    "a bias added in a branch": f"""{NORM} <float zero = {{0}}> {{
        rows = LayerNormalization(x, wg, ws)  product = MatMul(rows, w)
        top = ReduceMax<keepdims = 0>(x)  positive = Greater(top, zero)
        y = If(positive) <then_branch = a () => (float[?,?,?] mixed) {{ q = Add(product, wb)
            {ATTEND.replace("y = ", "mixed = ")} }},
            else_branch = b () => (float[?,?,?] same) {{ same = Abs(x) }}> }}""",
    "a GELU of whole numbers": f"""(float[n,50] x) => (float[?,?] y) {GELU} {{
        wide = Mul(x, many)  whole = Cast<to = 6>(wide)  v = Cast<to = 1>(whole)
        s = Div(v, root)  e = Erf(s)  gate = Add(e, one)  twice = Mul(v, gate)  y = Mul(twice, half) }}""",
    "a number spread to an unknown rank": """(float[n,3] x) => (float[?] y)
        <int64[1] flat = {-1}, int64 one = {1}> {
        size = Shape(x)  long = Greater(size, one)  kept = Compress(size, long)
        top = ReduceMax<keepdims = 0>(x)  spread = Expand(top, kept)  y = Reshape(spread, flat) }""",
    "an output declared for one batch": """(float[n,3,4,4] x, float[5,3,2,2] w)
        => (float[?,?,?,?] y, float[1,3,4,4] z) { z = Tanh(x)  y = Conv<strides = [2, 2]>(z, w) }""",
    "a difference of sizes that is -1": """(float[n,3] x) => (float[?,?] y)
        <int64 zero = {0}, int64 three = {3}, int64 less = {-1}> {
        size = Shape(x)  batch = Gather(size, zero)  gap = Sub(batch, three)  hit = Equal(gap, less)
        number = Cast<to = 1>(hit)  y = Add(x, number) }""",
    "a negative whole quotient": """(float[n,3] x) => (float[?,?] y) <int64 a = {-7}, int64 b = {2}> {
        quotient = Div(a, b)  number = Cast<to = 1>(quotient)  y = Add(x, number) }""",
    "a part without channels": """(float[n,3,4,4] a, float[n,0,8,8] b, float[2,3,1,1] w) => (float[?,?,?,?] y)
        <float[4] twice = {1, 1, 2, 2}> {
        large = Resize<mode = "linear">(a, , twice)  both = Concat<axis = 1>(large, b)  y = Conv(both, w) }""",
    "a resize that shifts channels": """(float[n,3,4,4] a, float[9,3,1,1] w) => (float[?,?,?,?] y)
        <float[4] scales = {1, 1.3, 2, 2}> { large = Resize(a, , scales)  y = Conv(large, w) }""",
    "a Softmax that is not over the bins": """(float[n,3,3,3] x, float[1,3,1,1] w) => (float[?,?,?,?] y) {
        moved = Transpose<perm = [0, 2, 1, 3]>(x)  shares = Softmax<axis = 2>(moved)  y = Conv(shares, w) }""",
    "bins whose other axes change places": """(float[n,3,3,3] x, float[1,3,1,1] w) => (float[?,?,?,?] y) {
        moved = Transpose<perm = [0, 3, 2, 1]>(x)  shares = Softmax<axis = 1>(moved)  y = Conv(shares, w) }""",
    "a window larger than the image": """(float[n,2,1,4] x) => (float[?,?,?,?] y) {
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) }""",
    "text among the constants": """(float[n,2] x) => (float[?,?] y) <string[2] words = {"1.5", "2"}, int64 at = {0}> {
        word = Gather(words, at)  number = Cast<to = 1>(word)  y = Add(x, number) }""",
}
SITES = {
    "split_conv, where the result of fold_residual is split": """(float[n,3,4,4] x, float[4,6,1,1] w)
        => (float[?,?,?,?] y) <int64[2] halves = {2, 2}> { sum = Add(x, x)  both = Concat<axis = 1>(x, sum)
        c = Conv(both, w)  a, b = Split<axis = 1>(c, halves)  y = Concat<axis = 1>(b, a) }""",
    "cancel_split, where one level is resized and gives all their batch size": """(float[n,2,2,2] x)
        => (float[?,?,?] y) <float[4] twice = {1, 1, 2, 2}, int64[2] rest = {4, -1}, int64[2] halves = {2, 2}> {
        large = Resize(x, , twice)  fine = Concat<axis = 1>(large, large)  coarse = Concat<axis = 1>(x, x)
        batch = Shape<end = 1>(fine)  flat = Concat<axis = 0>(batch, rest)  a = Reshape(fine, flat)
        b = Reshape(coarse, flat)  table = Concat<axis = 2>(a, b)  boxes, y = Split<axis = 1>(table, halves) }""",
    "bias_free_qkv, behind two spelled-out norms": f"""{NORM}
        <float two = {{2}}, float tiny = {{0.01}}, int64[1] last = {{-1}}> {{
        {spelled("x", "first")}  scaled = Mul(first, wg)  shifted = Add(scaled, ws)  {spelled("shifted", "rows")}
        other = MatMul(shifted, w)  v = Add(other, wb)  {PROJECT.replace("shares, q", "shares, v")} }}""",
    "bias_free_qkv, with a Gemm": through_gemm("Gemm(flat, w, wb)"),
    "bias_free_qkv, with a transposing Gemm": through_gemm("Gemm<transB = 1>(flat, w, wb)"),
    "gelu_tanh, halved last": f"""(float[n,50] x) => (float[?,?] y) {GELU} {{
        s = Div(x, root)  e = Erf(s)  gate = Add(e, one)  twice = Mul(x, gate)  y = Div(twice, two) }}""",
    "gelu_tanh, as a normal distribution": f"""(float[n,50] x) => (float[?,?] y) {GELU} {{
        s = Div(x, root)  e = Erf(s)  part = Mul(half, e)  gate = Add(half, part)  y = Mul(x, gate) }}""",
}


def rewritten(text):
    """The rewrites that found a site, once the result is seen to be the same at several batch sizes."""
    source = parse(text, 18)
    model = prepare(ir.from_proto(parse(text, 18))).model
    declared = [str(value.shape) for value in (*model.graph.inputs, *model.graph.outputs)]
    done = apply_rewrites(model, {name: ["*"] for name in CATALOGUE}, "prepared")
    assert declared == [str(value.shape) for value in (*model.graph.inputs, *model.graph.outputs)]
    onnx.checker.check_model(proto := ir.to_proto(model), full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    before, after = (onnxruntime.InferenceSession(each.SerializeToString(), options) for each in (source, proto))
    for feed in (feed_for(source, n=n, **{"": 0}) for n in (1, 2, 3)):
        np.testing.assert_allclose(after.run(["y"], feed)[0], before.run(["y"], feed)[0], 1e-4, 2e-4, strict=True)
    return done


@pytest.mark.parametrize("name", TRAPS)
def test_the_result_stays(name):
    rewritten(TRAPS[name])


@pytest.mark.parametrize("name", SITES)
def test_another_spelling_is_a_site_too(name):
    assert name.partition(",")[0] in rewritten(SITES[name])
