"""Random graphs under random plans stay valid, keep their interface and equal their emulation.

Every operator here rounds at most once, so ONNX's reference evaluator, which computes in the real low types, must
agree with the emulation to the last bit.
"""

import os
import random

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.graph.support import convert, parse, prepared, random_feed

GRAPHS = 1000 if os.environ.get("TRT_RECIPE_EXHAUSTIVE") else 120
TENSOR = "float[4,4]"
STEPS = [
    "{y} = Add({a}, {b})",
    "{y} = Sub({a}, {b})",
    "{y} = Mul({a}, {b})",
    "{y} = Max({a}, {b})",
    "{y} = Abs({a})",
    "{y} = Identity({a})",
    "{y} = Transpose({a})",
    "{y} = MatMul({a}, shuffle)",
    "{y} = Div({a}, large)",
    "{y}_k = Constant<value_float=0.3>()  {y} = Mul({a}, {y}_k)",
    "{y}_s = Shape({a})  {y} = ConstantOfShape<value=float[1] {{0.7}}>({y}_s)",
    "{y}_c = Concat<axis=0>({a}, {b})  {y} = Gather({y}_c, rows)",
    "{y}_c = Concat<axis=0>({a}, {b})  {y}, {y}_rest = Split({y}_c, halves)",
    "{y}_c = Greater({a}, {b})  {y} = Where({y}_c, {a}, weight)",
    "{y}_c = Less({a}, {b})  {y} = Cast<to=1>({y}_c)",
    "{y} = Cast<to=1>({a})",
    "{y}_h = Cast<to=10>({a})  {y}_n = Neg({y}_h)  {y} = CastLike({y}_n, {b})",
    "{y} = local.Scale({a}, {b})",
    "{y} = If(flag) <then_branch = {then}, else_branch = {otherwise}>",
    "{y} = Loop(twice, yes, {a}) <body = {loop}>",
]
FUNCTION = '<domain: "local", opset_import: ["": 17]> Scale (a, b) => (y) { m = Mul(a, b)  y = Sub(m, a) }'
CONSTANTS = {
    "weight": (4, 4),
    "shuffle": np.eye(4)[[2, 0, 3, 1]] * [0.3, -0.7, 0.9, 0.6],
    "large": 1e5,
    "rows": [7, 0, 5, 2],
    "halves": [4, 4],
    "twice": np.int64(2),
    "yes": True,
}


def body(rng, known, prefix, length, depth):
    """Text for `length` steps over the `known` tensors, and the names of their results."""
    text, names = "", []
    for index in range(length):
        name, step, scope = f"{prefix}{index}", rng.choice(STEPS if depth else STEPS[:-2]), known + names
        parts = {"y": name, "a": rng.choice(scope[-3:]), "b": rng.choice(scope)}
        for key in (key for key in ("then", "otherwise") if f"{{{key}}}" in step):
            inner, results = body(rng, scope, f"{name}{key}", rng.randint(1, 3), depth - 1)
            parts[key] = f"g () => ({TENSOR} {results[-1]}) {{ {inner} }}"
        if "{loop}" in step:
            inner, results = body(rng, [*scope, f"{name}s"], f"{name}loop", rng.randint(1, 3), depth - 1)
            header = f"(int64 {name}i, bool {name}c, {TENSOR} {name}s) => (bool {name}d, {TENSOR} {results[-1]})"
            parts["loop"] = f"g {header} {{ {name}d = Identity({name}c)  {inner} }}"
        text += step.format(**parts) + "\n"
        names.append(name)
    return text, names


def random_model(rng):
    text, names = body(rng, ["weight", "x", "z"], "v", rng.randint(1, 12), depth=2)
    outputs = ", ".join(f"{TENSOR} {name}" for name in dict.fromkeys([names[-1], *rng.choices([*names, "x"], k=2)]))
    return parse(f"({TENSOR} x, {TENSOR} z, bool flag) => ({outputs}) {{ {text} }} {FUNCTION}", **CONSTANTS)


def random_rules(rng, model):
    # Control flow and the author's own Casts to FP16 cannot change their type.
    nodes = [n for n in prepared(model).outline.nodes if n.op not in ("If", "Loop") and not n.name.endswith("_h")]
    chosen = rng.sample(nodes, rng.randint(0, len(nodes) // 2))
    return [{"name": node.name, "precision": rng.choice(["fp32", "fp32", "fp16", "bf16"])} for node in chosen]


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_random_plan_equals_its_emulation(seed):
    rng = random.Random(seed)
    model = random_model(rng)
    policy = {"default": rng.choice(["fp16", "fp16", "bf16", "as-is"]), "io": rng.choice(["keep", "keep", "fp16"])}
    result = convert(model, *random_rules(rng, model), **policy)
    feed = random_feed(result.typed, seed) | {"flag": np.array(seed % 2 == 0)}
    for emulated, real in zip(result.emulate(feed), ReferenceEvaluator(result.typed).run(None, feed), strict=True):
        np.testing.assert_array_equal(emulated, real.astype(np.float32))
    unchanged = convert(model, default="as-is")
    for got, wanted in zip(unchanged.emulate(feed), ReferenceEvaluator(model).run(None, widened(feed)), strict=True):
        np.testing.assert_array_equal(got, wanted)


def widened(feed):
    return {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in feed.items()}
