"""Recognising blocks, and fusing LayerNorm."""

import pytest

from tests.graph.support import convert, fp32, parse, prepared

NUMBERS = {"two": 2.0, "one": 1.0, "zero": 0.0, "half": 0.5, "minus_half": -0.5, "eps": 1e-5, "n": 8.0, "last": [-1]}
WEIGHTS = {"g": (8,), "b": (8,), "gc": (4, 1, 1), "bc": (4, 1, 1), "c": (4,), "pair": (2,), "w": (8, 8)}
SHAPES = {"grouped": [2, 2, -1], "whole": [2, 4, 6, 8], "split": [2, 4, 6, 2, 4]}


def graph(body, opset=17, outputs="", **constants):
    text = f"(float[2,4,6,8] x) => (float[2,4,6,8] y{outputs}) {{ {body} }}"
    return parse(text, opset, **NUMBERS | WEIGHTS | SHAPES | constants)


def deviation(axes="-1", x="x", square="Pow(d, two)"):
    return f"""m = ReduceMean<axes=[{axes}]>({x})  d = Sub({x}, m)  q = {square}
        v = ReduceMean<axes=[{axes}]>(q)  e = Add(v, eps)  r = Sqrt(e) """


AFFINE = " s = Mul(z, g)  y = Add(s, b)"
TORCH = deviation() + "z = Div(d, r)" + AFFINE
FOLDED = "i = Reciprocal(r)  f = Mul(i, g)  p = Mul(x, f)  o = Mul(m, f)  t = Sub(b, o)  y = Add(p, t)"
FUSABLE = {
    "torch": TORCH,
    "no affine": deviation() + "y = Div(d, r)",
    "scale only": deviation() + "z = Div(d, r)  y = Mul(g, z)",
    "shift only": deviation() + "z = Div(d, r)  y = Add(b, z)",
    "positive axis": deviation("3") + "z = Div(d, r)" + AFFINE,
    "idle cast": TORCH.replace("q = Pow(d, two)", "k = Cast<to=1>(d)  q = Pow(k, two)"),
    "second sub": TORCH.replace("z = Div(d, r)", "k = Sub(x, m)  z = Div(k, r)"),
    "rsqrt": deviation(square="Mul(d, d)") + "i = Div(one, r)  z = Mul(i, d)" + AFFINE,
    "power": TORCH.replace("Sqrt(e)", "Pow(e, minus_half)").replace("Div", "Mul"),
    "keras": deviation(square="Mul(d, d)") + FOLDED,
    "flax": """m = ReduceMean<axes=[-1]>(x)  q = Mul(x, x)  k = ReduceMean<axes=[-1]>(q)  mm = Mul(m, m)
        u = Sub(k, mm)  v = Max(zero, u)  e = Add(v, eps)  r = Sqrt(e)  i = Reciprocal(r)  f = Mul(i, g)
        d = Sub(x, m)  s = Mul(d, f)  y = Add(s, b)""",
}
UNFUSABLE = {
    "channels first": deviation("1") + "z = Div(d, r)  s = Mul(gc, z)  y = Add(s, bc)",
    "epsilon outside the root": TORCH.replace("e = Add(v, eps)  r = Sqrt(e)", "e = Sqrt(v)  r = Add(e, eps)"),
    "unbiased": TORCH.replace("e = Add(v, eps)", "k = Mul(v, two)  e = Add(k, eps)"),
    "other axes": TORCH.replace("v = ReduceMean<axes=[-1]>", "v = ReduceMean<axes=[-2]>"),
    "epsilon per channel": TORCH.replace("Add(v, eps)", "Add(v, gc)"),
    "rounded inside": TORCH.replace("q = Pow(d, two)", "h = Cast<to=10>(d)  k = Cast<to=1>(h)  q = Pow(k, two)"),
    "sums": TORCH.replace("m = ReduceMean<axes=[-1]>(x)", "a = ReduceSum(x, last)  m = Div(a, n)"),
}
RMS = "q = Pow(x, two)  v = ReduceMean<axes=[-1]>(q)  e = Add(v, eps)  r = Sqrt(e) "
SCORES = "k = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, k)  t = Mul(s, half)  p = Softmax(t)  y = MatMul(p, x)"
BLOCKS = [
    *(("layernorm", body, 17) for body in (*FUSABLE.values(), *UNFUSABLE.values())),
    ("layernorm", "y = LayerNormalization(x, g, b)", 17),
    ("rmsnorm", "y = RMSNormalization(x, g)", 23),
    ("rmsnorm", RMS + "i = Div(one, r)  z = Mul(x, i)  y = Mul(g, z)", 17),
    (
        "rmsnorm",
        RMS.replace("v = ReduceMean<axes=[-1]>(q)", "a = ReduceSum(q, last)  v = Div(a, n)") + "y = Div(x, r)",
        17,
    ),
    ("l2norm", "y = LpNormalization(x)", 17),
    ("l2norm", "r = ReduceL2<axes=[1]>(x)  k = Clip(r, eps)  e = Expand(k, whole)  y = Div(x, e)", 17),
    (
        "l2norm",
        "q = Mul(x, x)  a = ReduceSum(q, last)  k = Max(a, eps)  r = Sqrt(k)  i = Reciprocal(r) y = Mul(x, i)",
        17,
    ),
    ("instancenorm", "y = InstanceNormalization(x, c, c)", 17),
    ("instancenorm", deviation("2,3") + "z = Div(d, r)  s = Mul(z, gc)  y = Add(s, bc)", 17),
    ("instancenorm", deviation("1,2") + FOLDED, 17),
    ("instancenorm", deviation().replace("ReduceMean<axes=[-1]>", "GlobalAveragePool") + "y = Div(d, r)", 17),
    ("groupnorm", "y = GroupNormalization<num_groups=2>(x, c, c)", 21),
    (
        "groupnorm",
        "a = Reshape(x, grouped)  i = InstanceNormalization(a, pair, pair)  z = Reshape(i, whole)"
        " s = Mul(z, gc)  y = Add(s, bc)",
        17,
    ),
    ("groupnorm", "a = Reshape(x, grouped) " + deviation(x="a") + "z = Div(d, r)  y = Reshape(z, whole)", 17),
    ("groupnorm", "a = Reshape(x, split) " + deviation("1,2,4", "a") + "z = Div(d, r)  y = Reshape(z, whole)", 17),
    ("attention", "y = Attention(x, x, x)", 23),
    ("attention", SCORES, 17),
    (
        "attention",
        's = Einsum<equation="bhid,bhjd->bhij">(x, x)  p = Softmax(s)  y = Einsum<equation="bhij,bhjd->bhid">(p, x)',
        17,
    ),
    (
        "linear-attention",
        "k = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(k, x)  p = MatMul(x, s)"
        " a = ReduceSum(x, last)  e = Add(a, eps)  y = Div(p, e)",
        17,
    ),
]


@pytest.mark.parametrize(("kind", "body", "opset"), BLOCKS)
def test_a_block_holds_all_of_its_arithmetic(kind, body, opset):
    outline = prepared(graph(body, opset)).outline
    (block,) = outline.blocks
    assert block.kind == kind
    assert {node.name for node in outline.nodes if node.op not in ("Reshape", "Transpose")} <= set(block.nodes)


@pytest.mark.parametrize(
    "body",
    [
        RMS + "y = Mul(x, r)",
        RMS + "a = Tanh(x)  y = Div(a, r)",
        TORCH.replace("Pow(d, two)", "Pow(d, n)"),
        "s = MatMul(x, w)  p = Softmax(s)  y = MatMul(p, w)",
        "s = MatMul(x, w)  p = MatMul(s, w)  y = Div(p, x)",
    ],
)
def test_look_alikes_are_no_blocks(body):
    assert prepared(graph(body)).outline.blocks == []


@pytest.mark.parametrize("body", FUSABLE.values(), ids=FUSABLE)
def test_fusion_keeps_the_result(body):
    result = convert(graph(body, 13, eps=0.1), default="fp32")
    assert result.ops() == ["LayerNormalization"]
    assert set(result.plan.fused.values()) == {"y"}
    result.assert_close(tolerance=1e-5)


@pytest.mark.parametrize("body", UNFUSABLE.values(), ids=UNFUSABLE)
def test_other_formulas_are_not_fused(body):
    assert "LayerNormalization" not in convert(graph(body)).ops()


def test_fusion_over_two_axes_and_with_padded_weights():
    result = convert(graph(deviation("-2,-1") + "z = Div(d, r)" + AFFINE, g=(1, 6, 8), b=(6, 8)), default="fp32")
    assert result.ops() == ["LayerNormalization"]
    result.assert_close(tolerance=1e-5)


def test_a_shift_that_does_not_fit_stays_behind_the_fused_node():
    result = convert(graph(TORCH, b=(6, 8)), default="fp32")
    assert result.ops() == ["LayerNormalization", "Add"]
    result.assert_close(tolerance=1e-5)


@pytest.mark.parametrize(
    "model", [graph(TORCH, outputs=", float[2,4,6,1] m"), graph(TORCH + " u = Neg(d)", outputs=", float[2,4,6,8] u")]
)
def test_nothing_is_fused_whose_inside_is_read(model):
    assert convert(model).plan.fused == {}


def test_fusion_follows_the_overrides():
    whole = convert(graph(TORCH), fp32(block="layernorm"))
    assert (whole.ops(), whole.plan.pins()) == (["LayerNormalization"], {"y": "fp32"})
    part = convert(graph(TORCH), fp32(op="Pow"))
    assert (part.plan.fused, part.reads("q")[0], part.reads("m")) == ({}, "fp32", ["fp16"])
    assert convert(graph(TORCH), fuse_layernorm=False).plan.fused == {}


def test_a_tiny_epsilon_needs_fp32_only_where_it_stays_a_tensor():
    assert convert(graph(TORCH, eps=1e-12)).reads("y") == ["fp16"] * 3
    assert convert(graph(TORCH, eps=1e-12), fp32(op="Pow")).reads("e") == ["fp32"] * 2
