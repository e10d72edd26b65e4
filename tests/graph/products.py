"""One small model for each kind of product, and for each way that its result is read."""

from tests.graph.rewriting import parse

_ATTENTION = """(float[2,4,128,64] q, float[2,4,128,64] k, float[2,4,128,64] v) => (float[2,4,128,64] y) {
    keys = Transpose<perm = [0, 1, 3, 2]>(k)  raw = MatMul(q, keys)  eighth = Constant<value_float = 0.125>()
    scores = Mul(raw, eighth)  shares = Softmax<axis = -1>(scores)  y = MatMul(shares, v) }"""
_SAME = "<pads = [1, 1, 1, 1]>"
TEXTS = {
    "matmul": "(float[64,1024] x, float[1024,96] w) => (float[64,96] y) { y = MatMul(x, w) }",
    "chain": """(float[64,512] x, float[512,512] w, float[512,96] w2) => (float[64,96] y) {
        a = MatMul(x, w)  y = MatMul(a, w2) }""",
    "siblings": """(float[2,64,512] x, float[512,128] w, float[512,128] w2) => (float[2,64,128] y) {
        t = Tanh(x)  a = MatMul(t, w)  b = MatMul(t, w2)  y = Add(a, b) }""",
    "one-row": "(float[1,1024] x, float[1024,512] w) => (float[1,512] y) { y = MatMul(x, w) }",
    "gemm": """(float[8,1024] x, float[200,1024] w, float[200] wb) => (float[8,200] y) {
        t = Tanh(x)  y = Gemm<transB = 1>(t, w, wb) }""",
    "gemm-without-bias": """(float[8,1024] x, float[200,1024] w) => (float[8,200] y) {
        t = Tanh(x)  y = Gemm<transB = 1>(t, w) }""",
    "gemm-scaled": """(float[1024,8] x, float[1024,200] w, float[200] wb) => (float[8,200] y) {
        t = Tanh(x)  y = Gemm<transA = 1, alpha = 0.25, beta = 2.0>(t, w, wb) }""",
    "einsum": """(float[4,32,512] x, float[4,48,512] z) => (float[4,32,48] y) {
        y = Einsum<equation = "bik,bjk->bij">(x, z) }""",
    "conv": f"""(float[2,64,24,24] x, float[64,64,3,3] w, float[64] wb) => (float[2,64,24,24] y) {{
        t = Tanh(x)  y = Conv{_SAME}(t, w, wb) }}""",
    "convs": f"""(float[2,64,24,24] x, float[64,64,3,3] w, float[64] wb, float[32,64,3,3] w2) => (float[2,32,576] y)
        <int64[3] flat = {{2, 32, 576}}> {{
        a = Conv{_SAME}(x, w, wb)  b = Conv{_SAME}(a, w, wb)  r = Relu(b)
        c = Conv{_SAME}(r, w2)  y = Reshape(c, flat) }}""",
    "conv-then-matmul": f"""(float[2,64,16,16] x, float[64,64,3,3] w, float[256,48] w2) => (float[2,64,48] y)
        <int64[3] flat = {{2, 64, 256}}> {{ c = Conv{_SAME}(x, w)  rows = Reshape(c, flat)  y = MatMul(rows, w2) }}""",
    "depthwise": """(float[2,32,24,24] x, float[32,1,7,7] w) => (float[2,32,18,18] y) { y = Conv<group = 32>(x, w) }""",
    "deconv": """(float[2,64,8,8] x, float[64,32,4,4] w) => (float[2,32,18,18] y) {
        y = ConvTranspose<strides = [2, 2]>(x, w) }""",
    "attention": _ATTENTION,
    "attention-node": _ATTENTION.split("{")[0] + "{ y = Attention(q, k, v) }",
}
SUMMED_IN_FP32_ANYWAY = {"one-row", "depthwise", "deconv"}


def product(kind):
    return parse(TEXTS[kind], opset=23 if kind == "attention-node" else 17)
