"""For each rewrite, random graphs with a site: ONNX text, and the sizes that its named dimensions may take."""

import math
import re

from orchestrator.graph.target import Target
from orchestrator.targets.release import Release


def dims(*sizes):
    return f"float[{','.join(map(str, sizes))}]"


def some(rng, *sizes):
    return [rng.randint(low, high) for low, high in sizes]


class Graph:
    """Collects inputs, constants and nodes. The result is `y`."""

    def __init__(self, rng, dynamic):
        self.rng, self.dynamic, self.ranges = rng, dynamic, {}
        self.inputs, self.constants, self.nodes, self.opset = [], [], [], rng.choice([13, 17, 18])
        self.batch = self.size("n", 1, 3)

    def size(self, name, low, high):
        if not self.dynamic:
            return self.rng.randint(low, high)
        self.ranges[name] = low, high
        return name

    def input(self, name, *sizes):
        self.inputs.append(f"{dims(*sizes)} {name}")
        return name

    def ints(self, name, *numbers):
        self.constants.append(f"int64[{len(numbers)}] {name} = {{{', '.join(map(str, numbers))}}}")
        return name

    def number(self, name, value, kind="float"):
        self.constants.append(f"{kind} {name} = {{{value}}}")
        return name

    def add(self, *nodes):
        self.nodes += nodes

    def image(self, channels, *least):
        sizes = [self.size(axis, low, low + 9) for axis, low in zip("hw", least, strict=False)]
        return self.input("x", self.batch, channels, *sizes)

    def conv(self, source, result, shape, op="Conv", **attributes):
        outputs = shape[1] if op == "ConvTranspose" else shape[0]
        bias = f", {self.input(f'wb{result}', outputs)}" if self.rng.random() < 0.7 else ""
        given = f"<{', '.join(f'{key} = {value}' for key, value in attributes.items())}>" if attributes else ""
        self.add(f"{result} = {op}{given}({source}, {self.input(f'w{result}', *shape)}{bias})")

    def target(self):
        """With the profile that the ranges of its named dimensions make."""
        least = {}
        for declaration in self.inputs:
            sizes, name = re.fullmatch(r"float\[(.*)\] (\w+)", declaration).groups()
            least[name] = [self.ranges[size][0] if size in self.ranges else int(size) for size in sizes.split(",")]
        return Target(release=Release(), least_inputs=least)

    def text(self, rank):
        constants = f"<{', '.join(self.constants)}>" if self.constants else ""
        return f"({', '.join(self.inputs)}) => ({dims(*'?' * rank)} y) {constants} {{ {'  '.join(self.nodes)} }}"


def patch_conv(g):
    channels, outputs, *kernel = some(g.rng, (1, 9), (1, 7), (2, 5), (1, 5))
    g.conv(g.image(channels, *kernel), "y", [outputs, channels, *kernel], strides=kernel)
    return 4


def patch_deconv(g):
    channels, outputs, *kernel = some(g.rng, (1, 9), (1, 7), (1, 4), (1, 4))
    g.conv(g.image(channels, 1, 1), "y", [channels, outputs, *kernel], "ConvTranspose", strides=kernel)
    return 4


def stem_conv(g):
    channels, outputs, *strides = some(g.rng, (1, 4), (1, 7), (2, 4), (2, 4))
    kernel, pads = [stride + g.rng.randint(1, 5) for stride in strides], some(g.rng, *[(0, 4)] * 4)
    g.conv(g.image(channels, *kernel), "y", [outputs, channels, *kernel], strides=strides, pads=pads)
    return 4


def pixel_conv(g):
    channels, outputs, rank = some(g.rng, (1, 9), (1, 7), (1, 2))
    g.add(f"mean = GlobalAveragePool({g.image(channels, *[1] * rank)})")
    g.conv("mean", "y", [outputs, channels, *[1] * rank])
    return 2 + rank


def long_conv(g):
    groups, channels, outputs, taps, *pads = some(g.rng, (2, 3), (1, 4), (1, 4), (16, 23), (0, 12), (0, 12))
    g.conv(g.image(groups * channels, taps), "y", [groups * outputs, channels, taps], group=groups, pads=pads)
    return 3


def dilated_conv(g):
    channels, outputs, *kernel = some(g.rng, (1, 5), (1, 4), (2, 3), (1, 3))
    gaps, pads = some(g.rng, (6, 8), (1, 8)), some(g.rng, *[(0, 8)] * 4)
    least = [max((kernel[at] - 1) * gaps[at] + 1 - pads[at] - pads[at + 2], 1) for at in (0, 1)]
    g.conv(g.image(channels, *least), "y", [outputs, channels, *kernel], dilations=gaps, pads=pads)
    return 4


def narrow_pool(g):
    kernel = some(g.rng, (2, 4), (1, 4))[: g.rng.randint(1, 2)]
    g.add(f"y = AveragePool<kernel_shape = {kernel}, strides = {kernel}>({g.image(g.rng.randint(1, 4), *kernel)})")
    return 2 + len(kernel)


def fold_scale_shift(g):
    groups, width, outputs = some(g.rng, (1, 2), (1, 3), (1, 3))
    outputs, steps = groups * outputs, g.rng.randint(1, 3)
    g.conv(g.image(groups * width, 3, 3), "s0", [outputs, width, 3, 2], group=groups, pads=some(g.rng, *[(0, 2)] * 4))
    for step in range(steps):
        result, op = f"s{step + 1}" if step + 1 < steps else "y", g.rng.choice(["Mul", "Add", "BatchNormalization"])
        if op == "BatchNormalization":
            operands = [f"s{step}", *(g.input(f"{name}{step}", outputs) for name in ("wg", "wt", "wm", "wp"))]
        else:
            shape = g.rng.choice([[1], [outputs, 1, 1], [1, outputs, 1, 1]])
            operands = g.rng.sample([f"s{step}", g.input(f"wk{step}", *shape)], 2)
        g.add(f"{result} = {op}({', '.join(operands)})")
    return 4


def conv_before_resize(g):
    channels, outputs = some(g.rng, (1, 5), (1, 5))
    mode, rule = g.rng.choice(["nearest", "linear", "cubic"]), g.rng.choice(["half_pixel", "align_corners"])
    resize, image = f'Resize<mode = "{mode}", coordinate_transformation_mode = "{rule}">', g.image(channels, 2, 2)
    if g.rng.random() < 0.5:
        g.constants.append("float[4] scales = {1, 1, 2, 3}")
        g.add(f"both = {resize}({image}, , scales)")
    else:
        other = g.input("z", g.batch, 2, g.size("tall", 3, 20), g.size("wide", 3, 20))
        g.add(f"from = Shape({image})", f"lead = Slice(from, {g.ints('zero', 0)}, {g.ints('two', 2)})")
        g.add(f"to = Shape({other})", f"area = Slice(to, two, {g.ints('four', 4)})")
        g.add("target = Concat<axis = 0>(lead, area)", f"large = {resize}({image}, , , target)")
        g.add(f"both = Concat<axis = 1>({other}, large)")
        channels += 2
    g.conv("both", "y", [outputs, channels, 1, 1])
    return 4


def gelu_tanh(g):
    g.add(f"v = Mul({g.image(3, 5)}, {g.number('gain', g.rng.choice([0.5, 3, 30]))})")
    one, half, form = g.number("one", 1), g.number("half", 0.5), g.rng.randrange(4)
    if form == 3:
        g.opset = 20
        g.add("y = Gelu(v)")
        return 3
    op, number = g.rng.choice([("Div", math.sqrt(2)), ("Mul", math.sqrt(0.5))])
    g.add(f"s = {op}(v, {g.number('root', number)})", "e = Erf(s)", f"gate = Add(e, {one})")
    first, second, third = [("v", "gate", half), ("v", half, "gate"), (half, "gate", "v")][form]
    g.add(f"part = Mul({first}, {second})", f"y = Mul({third}, part)")
    return 3


def bias_free_qkv(g):
    heads, width, hidden = some(g.rng, (1, 3), (1, 5), (2, 11))
    g.opset, rows = 17, g.input("x", g.size("n", 1, 3), g.size("t", 1, 9), hidden)
    shift = f", {g.input('ws', hidden)}" if g.rng.random() < 0.7 else ""
    g.add(f"normal = LayerNormalization({rows}, {g.input('wg', hidden)}{shift})")

    def project(name, size):
        matrix, bias = g.input(f"w{name}", hidden, size), g.input(f"wb{name}", size)
        g.add(f"{name}0 = MatMul(normal, {matrix})", f"{name}1 = Add({bias}, {name}0)")

    if g.rng.random() < 0.5:
        project("a", 3 * heads * width)
        g.add(f"a2 = Reshape(a1, {g.ints('split', 0, 0, 3, heads, width)})")
        g.add("stack = Transpose<perm = [2, 0, 3, 1, 4]>(a2)")
        g.add(*(f"{name} = Gather(stack, {g.number(f'at{at}', at, 'int64')})" for at, name in enumerate("qkv")))
    else:
        split = g.ints("split", 0, 0, heads, width)
        for name in "qkv":
            project(name, heads * width)
            g.add(f"{name}2 = Mul({name}1, {g.number(f'by{name}', 0.5)})", f"{name}3 = Reshape({name}2, {split})")
            g.add(f"{name} = Transpose<perm = [0, 2, 1, 3]>({name}3)")
    g.add("keys = Transpose<perm = [0, 1, 3, 2]>(k)")
    g.add("scores = MatMul(q, keys)", "shares = Softmax<axis = -1>(scores)", "mixed = MatMul(shares, v)")
    g.add("tokens = Transpose<perm = [0, 2, 1, 3]>(mixed)", f"flat = Reshape(tokens, {g.ints('rows', 0, 0, -1)})")
    g.add("y = Concat<axis = -1>(flat, normal)")
    return 3


def lean_attention(g):
    heads, width = some(g.rng, (1, 3), (1, 5))
    batch, asking, asked = g.size("n", 1, 3), g.size("t", 1, 7), g.size("s", 1, 7)
    for name, tokens in (("q", asking), ("k", asked), ("v", asked)):
        g.input(name, batch, heads, tokens, width)
    g.add("keys = Transpose<perm = [0, 1, 3, 2]>(k)", f"left = Mul(q, {g.number('root', 0.7)})")
    g.add(f"right = {g.rng.choice(['Mul', 'Div'])}(keys, root)", "scores = MatMul(left, right)")
    g.add(f"seen = Greater({g.input('m', batch, 1, 1, asked)}, {g.number('zero', 0)})")
    rows = g.size("rows", 1, 3) if g.dynamic and g.rng.random() < 0.5 else batch  # It may widen the scores.
    g.add(f"all = Shape({g.input('like', rows, 1, asking, asked)})")
    g.add("spread = Expand(seen, all)", f"mask = Where(spread, zero, {g.number('far', g.rng.choice([-30, '-inf']))})")
    g.add("masked = Add(scores, mask)", "shares = Softmax<axis = -1>(masked)", "y = MatMul(shares, v)")
    return 4


def unguard_softmax(g):
    """With a mask of either sense, for keys alone or for each query, which often hides every key."""
    heads, width = some(g.rng, (1, 3), (1, 4))
    tokens, wide = g.size("t", 1, 4), heads * width
    g.input("x", g.batch, tokens, 6)
    g.ints("heads", 0, 0, heads, width)
    for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3])):
        g.add(f"{name}1 = MatMul(x, {g.input(f'w{name}', 6, wide)})")
        g.add(f"{name}2 = Add({g.input(f'wb{name}', wide)}, {name}1)", f"{name}3 = Reshape({name}2, heads)")
        g.add(f"{name} = Transpose<perm = {order}>({name}3)")
    lead = g.rng.choice([[g.batch, 1, 1], [g.batch, 1, tokens], [1, tokens], [tokens], []])
    g.add(f"seen = Greater({g.input('m', *lead, tokens)}, {g.number('zero', 0)})")
    numbers = g.rng.sample(["zero", g.number("far", "-inf")], 2)
    g.add(f"mask = Where(seen, {', '.join(numbers)})", "scores = MatMul(q, k)")
    g.add(f"scaled = Mul(scores, {g.number('factor', 0.4)})", "masked = Add(scaled, mask)")
    g.add("shares = Softmax<axis = -1>(masked)", "lost = IsNaN(shares)", "safe = Where(lost, zero, shares)")
    g.add("mixed = MatMul(safe, v)", "moved = Transpose<perm = [0, 2, 1, 3]>(mixed)")
    g.add(f"rows = Reshape(moved, {g.ints('joined', 0, 0, wide)})", f"out = MatMul(rows, {g.input('wo', wide, 5)})")
    g.add(f"y = Add(out, {g.input('wbo', 5)})")
    return 3


def align_keys(g):
    """With any of a mask, a bias between two Reshapes, a cap on the scores, and a guard against empty rows."""
    heads, width, keys = *some(g.rng, (1, 3), (1, 5)), g.rng.choice([2, 7, 9, 21])
    asking = g.size("t", 1, 7)
    g.add(f"s0 = MatMul({g.input('q', g.batch, heads, asking, width)}, {g.input('k', g.batch, heads, width, keys)})")
    g.add(f"seen = Greater({g.input('m', g.batch, 1, 1, keys)}, {g.number('zero', 0)})")
    steps = [
        f"Where(seen, s#, {g.number('far', g.rng.choice([-30, '-inf']))})",
        f"Div(s#, {g.input('wp', g.rng.choice([1, keys]))})",
        "Tanh(s#)",
    ]
    steps = g.rng.sample(steps, g.rng.randint(0, 3))
    if not g.dynamic and g.rng.random() < 0.5:
        rows, back = g.ints("rows", -1, asking, keys), g.ints("back", g.batch, heads, asking, -1)
        steps += [f"Reshape(s#, {rows})", f"Add(s#, {g.input('wb', asking, keys)})", f"Reshape(s#, {back})"]
    for number, step in enumerate(steps):
        g.add(f"s{number + 1} = {step.replace('#', str(number))}")
    g.add(f"shares = Softmax<axis = -1>(s{len(steps)})", "empty = IsNaN(shares)", "safe = Where(empty, zero, shares)")
    g.add(f"y = MatMul({g.rng.choice(['shares', 'safe'])}, {g.input('v', g.batch, heads, keys, width)})")
    return 4


def align_products(g):
    lead, tokens = [g.size("n", 1, 3), 2][: g.rng.randint(0, 2)], g.size("t", 1, 9)
    depth, columns = g.rng.randint(1, 9), g.rng.choice([1, 5, 9, 17])
    g.add(f"summary = MatMul({g.input('k', *lead, depth, tokens)}, {g.input('v', *lead, tokens, columns)})")
    g.add(f"y = MatMul({g.input('q', *lead, tokens, depth)}, summary)")
    return len(lead) + 2


def cancel_split(g):
    """One to three levels, each of which joins three tensors. The cut falls behind the first or the second."""
    widths, levels = some(g.rng, (1, 4), (1, 4), (1, 4)), []
    for level in range(g.rng.randint(1, 3)):
        area = [g.size(f"{axis}{level}", 1, 4) for axis in "hw"]
        parts = [g.input(f"part{level}{number}", g.batch, width, *area) for number, width in enumerate(widths)]
        g.add(f"level{level} = Concat<axis = {g.rng.choice([1, -3])}>({', '.join(parts)})")
        flat = g.ints(f"flat{level}", 0, g.rng.choice([0, sum(widths)]), -1)
        g.add(f"cells{level} = Reshape(level{level}, {flat})")
        levels.append(f"cells{level}")
    g.add(f"table = Concat<axis = 2>({', '.join(levels)})")
    edge, total = sum(widths[: g.rng.randint(1, 2)]), sum(widths)
    if g.rng.random() < 0.5:
        g.add(f"first, second = Split<axis = 1>(table, {g.ints('lengths', edge, total - edge)})")
    else:
        g.add(f"first = Slice(table, {g.ints('start', 0)}, {g.ints('edge', edge)}, {g.ints('axes', -2)})")
        g.add(f"second = Slice(table, {g.ints('back', edge - total)}, {g.ints('end', 99)}, axes)")
    g.add("active = Tanh(first)", "y = Concat<axis = 1>(second, active)")
    return 3


def fold_constants(g):
    image = g.image(g.rng.randint(1, 5), 1, 1)
    g.add(f"active = Tanh({image})", "size = Shape(active)", "same = Reshape(active, size)")
    g.add(f"channels = Gather(size, {g.number('one', 1, 'int64')})", "count = Cast<to = 1>(channels)")
    g.add("root = Sqrt(count)", "scaled = Div(same, root)", f"rows = Gather(size, {g.number('two', 2, 'int64')})")
    g.add("height = Cast<to = 1>(rows)", "y = Mul(scaled, height)")
    return 4


def whole_regions(g):
    rows, amounts = g.input("x", g.batch, g.size("t", 1, 5), 3), [*some(g.rng, *[(0, 2)] * 3), 1]
    fill = g.rng.choice(["", g.number("fill", g.rng.choice([1, "-inf"]))])
    if g.opset >= 18:
        g.add(f"longer = Pad({rows}, {g.ints('pads', *amounts)}, {fill}, {g.ints('axes', -1, 1)})")
    else:
        g.add(f"longer = Pad({rows}, {g.ints('pads', 0, *amounts[:2], 0, *amounts[2:])}{fill and ', fill'})")
    g.number("least", g.rng.choice([-0.5, 2]))
    g.number("most", 0.5)
    g.add(f"y = Clip(longer, {g.rng.choice(['least, most', ', most'])})")
    return 3


def spell_layernorm(g):
    g.opset = 17
    g.add(f"mean = ReduceMean<axes = [-1]>({g.input('r', g.size('n', 1, 3), 7)})", "centred = Sub(r, mean)")
    g.add(f"square = Pow(centred, {g.number('two', 2)})", "variance = ReduceMean<axes = [-1]>(square)")
    g.add(f"padded = Add(variance, {g.number('tiny', 0.001)})", "root = Sqrt(padded)", "y = Div(centred, root)")
    return 2


def unroll_matmul(g):
    depth, lead = g.size("d", 1, 9), [g.size("n", 1, 3)][: g.rng.randint(0, 1)]
    g.add(f"y = MatMul({g.input('a', 2, 1, g.size('r', 1, 4), depth)}, {g.input('b', *lead, depth, 5)})")
    return 4


def gridsample_barrier(g):
    g.opset, image = 17, g.image(g.rng.randint(1, 5), 2, 2)
    grid = g.input("grid", g.batch, g.size("tall", 1, 9), 3, 2)
    g.add(f"features = Tanh({image})", f"y = GridSample(features, {grid})")
    return 4


pixel_conv_matmul = pixel_conv_sum = pixel_conv


def fold_residual(g):
    """One to three residual sums in a row. They start from bounded values, for the reason in the rewrite's file."""
    channels, side = g.rng.randint(1, 4), g.rng.choice([1, 3])
    g.add(f"sum0 = Tanh({g.input('x', g.batch, channels, 5, 4)})", "other = Neg(sum0)")
    joined = ["other", "sum0"]
    for number in range(1, g.rng.randint(2, 4)):
        g.conv(joined[-1], f"f{number}", [channels, channels, 3, 3], pads=[1, 1, 1, 1])
        g.add(f"sum{number} = Add({', '.join(g.rng.sample([joined[-1], f'f{number}'], 2))})")
        joined.append(f"sum{number}")
    g.add(f"all = Concat<axis = {g.rng.choice([1, -3])}>({', '.join(joined)})")
    g.conv("all", "y", [2, channels * len(joined), side, side], pads=some(g.rng, *[(0, 1)] * 4), strides=[1, 2])
    return 4


def split_conv(g):
    channels, first, second = some(g.rng, (1, 4), (1, 4), (1, 4))
    g.conv(g.image(channels, 1, 1), "c", [first + second, channels, 1, 1])
    clip = f"whole = Clip(c, , {g.number('most', 0.5)})"
    g.add(g.rng.choice(["gate = Sigmoid(c)  whole = Mul(c, gate)", "whole = LeakyRelu<alpha = 0.2>(c)", clip]))
    if g.rng.random() < 0.5:
        g.add(f"a, b = Split<axis = -3>(whole, {g.ints('lengths', first, second)})")
    else:  # As PyTorch exports `chunk`.
        g.add("size = Shape(whole)", f"count = Gather(size, {g.ints('one', 1)})")
        g.add(f"edge = Sub(count, {g.ints('rest', second)})", f"a = Slice(whole, {g.ints('zero', 0)}, edge, one)")
        g.add("b = Slice(whole, edge, count, one)")
    g.add("more = Tanh(b)", "y = Concat<axis = 1>(b, more, a)")
    return 4


def mean_of_bins(g):
    bins, axis = g.rng.randint(2, 6), g.rng.choice([2, 3])
    sizes, order = [g.batch, 4, g.size("cells", 1, 9)], [0, *(each for each in (1, 2, 3) if each != axis)]
    sizes.insert(axis, bins)
    order.insert(1, axis)
    g.input("x", *sizes)
    if g.rng.random() < 0.5:
        g.add(f"moved = Transpose<perm = {order}>(x)", f"shares = Softmax<axis = {g.rng.choice([1, -3])}>(moved)")
    else:  # As PyTorch exports it below opset 13.
        g.add(f"last = Transpose<perm = {[order[each] for each in (0, 3, 2, 1)]}>(x)", "there = Softmax(last)")
        g.add("shares = Transpose<perm = [0, 3, 2, 1]>(there)")
    g.conv("shares", "y", [1, bins, 1, 1])
    return 4


def overlay_convs(g):
    """It starts from bounded values, for the reason in the rewrite's file."""
    groups, strides = g.rng.randint(1, 2), some(g.rng, (1, 2), (1, 2))
    inner, margins, pads = some(g.rng, (1, 2), (1, 2)), some(g.rng, *[(0, 1)] * 4), some(g.rng, *[(0, 1)] * 4)
    outer = [size + margins[axis] + margins[axis + 2] for axis, size in enumerate(inner)]
    g.add(f"t = Tanh({g.image(2 * groups, *outer)})")
    g.conv(
        "t", "a", [4, 2, *outer], group=groups, strides=strides, pads=list(map(sum, zip(pads, margins, strict=True)))
    )
    g.conv("t", "b", [4, 2, *inner], group=groups, strides=strides, pads=pads)
    g.add(f"y = Add({', '.join(g.rng.sample('ab', 2))})")
    return 4


def join_convs(g):
    first, second, outputs, *strides = some(g.rng, (1, 4), (1, 4), (1, 4), (1, 3), (1, 3))
    larger = [size * stride - g.rng.randrange(stride) for size, stride in zip((3, 4), strides, strict=True)]
    g.conv(g.input("x", g.batch, second, *larger), "c", [first, second, 3, 3], pads=[1] * 4, strides=strides)
    g.conv("c", "a", [outputs, first, 1, 1])
    g.conv("x", "b", [outputs, second, 1, 1], strides=strides)
    g.add(f"y = Add({', '.join(g.rng.sample('ab', 2))})")
    return 4
