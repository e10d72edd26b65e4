"""Where a rewrite is withheld or held back, for the sake of the profiles or of the target's table."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from orchestrator.core.report import UsedRewrite
from orchestrator.graph.plan import Choice
from orchestrator.graph.precision.fuse_layernorm import find_fusions
from orchestrator.graph.precision.selectors import Selection
from orchestrator.graph.prepare.normalise import prepare
from orchestrator.graph.rewrites.catalogue import CATALOGUE, apply_rewrites
from orchestrator.graph.shapes import Analysis
from orchestrator.graph.target import Target
from orchestrator.recipe.lock import LockedPlan
from orchestrator.search.candidate import Candidate
from orchestrator.search.lock_form import unpack
from orchestrator.search.named_rewrites import place
from orchestrator.search.offers import Offers
from orchestrator.targets.release import Release
from tests.graph.rewriting import feed_for, parse, space_of, typed

POOL = "AveragePool<kernel_shape = [2, 2], strides = [2, 2]>"
SIZES = "size = Shape(x)  tall = Slice(size, two, three)  wide = Slice(size, three, four)"


def prepared(text):
    return prepare(ir.from_proto(parse(text))).model


@pytest.mark.parametrize(
    ("nodes", "least", "made"),
    [
        ("v = Relu(x)", 2, True),
        ("v = Relu(x)", 1, False),
        ("v = Conv<strides = [2, 2]>(x, w)", 5, True),
        ("v = Conv<strides = [2, 2]>(x, w)", 4, False),
        (f"half = {POOL}(x)  v = Add(half, half)", 4, True),
        (f"half = {POOL}(x)  v = Add(half, half)", 3, False),
        (f"{SIZES}  to = Concat<axis = 0>(rest, one, wide, tall)  v = Reshape(x, to)", 2, True),
        (f"{SIZES}  to = Concat<axis = 0>(one, one, rest, wide)  v = Reshape(x, to)", 2, True),
        # Each is large at the least corner, and small elsewhere.
        (f"{SIZES}  end = Mod(tall, four)  v = Slice(x, zero, end, two)", 3, False),
        ("v = Slice(x, back, four, two)", 4, False),
    ],
)
def test_narrow_pool_needs_proof_that_its_input_fills_a_window(nodes, least, made):
    numbers = {"zero": 0, "one": 1, "two": 2, "three": 3, "four": 4, "rest": -1, "back": -3}
    constants = ", ".join(f"int64[1] {name} = {{{number}}}" for name, number in numbers.items())
    model = prepared(
        f"(float[n,1,h,u] x, float[1,1,3,3] w) => (float[?,?,?,?] y) <{constants}> {{ {nodes}  y = {POOL}(v) }}"
    )
    target = Target(least_inputs={"x": [1, 1, least, least]})
    assert bool(apply_rewrites(model, {"narrow_pool": ["node_y"]}, "prepared", target=target)) == made


def attention(mask_batch):
    """The scores' length comes from a sum of embeddings, as in BERT, and the mask's from one of them."""
    return f"""(float[n,1,t,4] tokens, float[1,1,p,4] places, float[n,1,1,t] m, float[{mask_batch}] like)
        => (float[?,?,?,?] y) <float zero = {{0}}, float far = {{-10000}}, int64[1] one = {{1}}> {{
        q = Add(tokens, places)  keys = Transpose<perm = [0, 1, 3, 2]>(q)  scores = MatMul(q, keys)
        rows = Shape(like)  length = Shape<start = 2, end = 3>(tokens)  to = Concat<axis = 0>(rows, one, length, length)
        seen = Greater(m, zero)  spread = Expand(seen, to)  mask = Where(spread, zero, far)
        masked = Add(scores, mask)  shares = Softmax<axis = -1>(masked)  y = MatMul(shares, q) }}"""


@pytest.mark.parametrize(("mask_batch", "n", "narrow"), [("n", 3, [3, 1, 1, 5]), ("other", 1, [3, 1, 1, 5])])
def test_a_mask_stays_repeated_only_where_it_may_widen_the_scores(mask_batch, n, narrow):
    source, model = parse(attention(mask_batch)), prepared(attention(mask_batch))
    assert apply_rewrites(model, {"lean_attention": ["*"]}, "prepared")
    feed = feed_for(source, n=n, t=5, p=5, other=3)
    shapes = Analysis(model, {name: array.shape for name, array in feed.items()}).static_shapes()
    assert shapes["mask_narrow"] == narrow
    assert any(node.name.startswith("node_masked/") for node in model.graph) == (mask_batch == "other")
    sessions = (onnxruntime.InferenceSession(each.SerializeToString()) for each in (ir.to_proto(model), source))
    np.testing.assert_allclose(*(session.run(None, feed)[0] for session in sessions), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "fold_scale_shift",
            """(float[1,2,3,3] x, float[2,2,2,2] w) => (float[1,2,2,2] y) <float k = {inf}> {
                c = Conv(x, w)  y = Mul(c, k) }""",
        ),
        (
            "narrow_pool",
            "(float[1,1,4,4] x) => (float[1,1,2,2] y) { y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) }",
        ),
        (
            "unroll_matmul",
            """(float[2,3] a, float[n,3] b) => (float[2] y) { row = Squeeze(b)  y = MatMul(a, row) }""",
        ),
    ],
)
def test_no_site_where_some_input_would_give_another_result(name, text):
    assert not apply_rewrites(prepared(text), {name: ["*"]}, CATALOGUE[name].phase)


@pytest.mark.parametrize(("width", "fused"), [("8", True), ("c", False)])
def test_a_layernorm_is_not_fused_where_its_scale_may_widen_its_input(width, fused):
    text = CATALOGUE["spell_layernorm"].example.replace("float[2,5,8] x", f"float[2,5,{width}] x, float[8] w")
    text = text.replace("y = Div(centred, deviation)", "normal = Div(centred, deviation)  y = Mul(normal, w)")
    assert bool(find_fusions(prepared(text))) == fused


@pytest.mark.parametrize(("version", "taken"), [("8.5", False), ("8.6", True)])
def test_what_the_target_refuses_is_neither_offered_nor_taken_from_a_lock_file(tmp_path, version, taken):
    spelled = """mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  square = Mul(centred, centred)
        variance = ReduceMean<axes = [-1]>(square)  padded = Add(variance, tiny)  root = Sqrt(padded)
        normal = Div(centred, root)"""
    text = CATALOGUE["bias_free_qkv"].example.replace("normal = LayerNormalization(x, wg, ws)", spelled)
    model = parse(text.replace("<int64[5]", "<float tiny = {0.001}, int64[5]"))
    space = space_of(model, tmp_path, target=Target(release=Release.of("tensorrt", version)), fuse_layernorm=False)
    locked = LockedPlan(rewrites={"bias_free_qkv": UsedRewrite(sites=["node_normal"])})
    assert bool(Offers(space, {}, CATALOGUE).adding(Candidate(), "bias_free_qkv").rewrites) == taken
    assert bool(unpack(locked, space).rewrites) == taken
    assert any(node.op_type == "LayerNormalization" for node in typed(space, locked.sites()).graph) == taken


def test_an_override_passes_to_the_nodes_in_its_place_and_keeps_one_from_being_folded_away(tmp_path):
    text = """(float[2,3] x) => (float[2,3] y) <float least = {-1}, float most = {1}> {
        size = Shape(x)  same = Reshape(x, size)  held = Clip(same, least, most)  y = Exp(held) }"""
    space = space_of(parse(text), tmp_path, [Selection("both", "fp32", ["node_same", "node_held"])])
    offers = Offers(space, {}, CATALOGUE)
    assert not offers.sites("fold_constants")
    graph = typed(space, offers.adding(Candidate(), "whole_regions").rewrites).graph
    types = {node.op_type: node.outputs[0].dtype.name for node in graph if node.op_type in ("Max", "Min", "Exp")}
    assert types == {"Max": "FLOAT", "Min": "FLOAT", "Exp": "FLOAT16"}


ENLARGED = CATALOGUE["conv_before_resize"].example


@pytest.mark.parametrize("sites", [None, ["node_y"], ["*"]])
def test_an_override_keeps_a_rewrite_from_removing_its_node_and_a_warning_says_so(tmp_path, sites):
    space = space_of(parse(ENLARGED), tmp_path, [Selection("mine", "fp32", ["node_large"])])
    plan, [warning] = place(space, {"conv_before_resize": sites}, {})
    assert not plan.rewrites and "an override names node_large" in warning.message


def test_an_int8_override_holds_for_every_conv_that_a_rewrite_makes_of_its_node(tmp_path):
    space = space_of(parse(ENLARGED), tmp_path, [Selection("mine", "int8", ["node_y"])])
    nodes = space.plan(Candidate(rewrites={"conv_before_resize": ["node_y"]})).nodes
    assert {name for name, choice in nodes.items() if choice.precision == "int8"} == {"node_y", "node_y/part/Conv"}


@pytest.mark.parametrize(("site", "offered"), [("fp16", False), ("fp32", True)])
def test_a_rewrite_is_not_offered_where_it_would_lower_a_raised_node(tmp_path, site, offered):
    offers = Offers(space_of(parse(ENLARGED), tmp_path, default="int8"), {}, CATALOGUE)
    raised = Candidate({"node_y": Choice(precision=site), "node_large": Choice(precision="fp32")})
    assert bool(offers.free_sites(raised, "conv_before_resize")) == offered
