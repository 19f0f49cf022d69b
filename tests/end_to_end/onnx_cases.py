"""Small ONNX models, each a family of operators, whose results ONNX Runtime can confirm."""

import numpy as np
import onnx

from tool import make_model, random

CASES = {}


def case(build):
    CASES[build.__name__] = build
    return build


def ints(*values):
    return np.array(values, np.int64)


def bytes_of(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def model_of(nodes, inputs, outputs, opset=21, **weights):
    """Declares the inputs from their values, and leaves the outputs' types to be inferred."""
    model = make_model(f"() => () {{ {nodes} }}", opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    for name, array in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    for name in outputs.split():
        model.graph.output.add(name=name)
    return model, inputs


@case
def functions():
    nodes = """a = Asin(x) b = Acos(x) c = Sinh(x) d = Asinh(x) e = Atanh(x) f = Softplus(x)
        g = Mish(x) h = Celu<alpha = 2.0>(x) i = Gelu<approximate = "tanh">(x) j = Sign(x)
        y = Concat<axis = 0>(a, b, c, d, e, f, g, h, i, j)
        remainders = Mod(n, m) powers = Pow(n, three)"""
    inputs = {"x": random(2, 5), "n": ints(-7, 7, -7, 100003), "m": ints(3, -3, -3, 7)}
    return model_of(nodes, inputs, "y remainders powers", three=ints(3, 0, 5, 3))


@case
def movement():
    nodes = """a = Slice(x, start, stop, last, back) b = Pad<mode = "reflect">(a, pads)
        c = Pad<mode = "wrap">(b, pads) d = Tile(c, repeats) y = Trilu<upper = 0>(d, last_only)
        z = DepthToSpace<blocksize = 2, mode = "CRD">(x)
        p, q = Split<axis = 3, num_outputs = 2>(x)"""
    return model_of(
        nodes,
        {"x": random(1, 4, 3, 7)},
        "y z p q",
        start=ints(-1),
        stop=ints(-(2**63)),
        last=ints(-1),
        last_only=np.int64(-1),
        back=ints(-2),
        pads=ints(0, 0, 1, 2, 0, 0, 2, 1),
        repeats=ints(1, 1, 2, 1),
    )


@case
def indexing():
    nodes = """a = Gather<axis = 1>(x, i) b = GatherND<batch_dims = 1>(x, i)
        c = ScatterND(x, even_rows, rows) d = ScatterND(x, uneven_rows, rows)
        e = ScatterElements<axis = 1, reduction = "add">(x, i, updates) f, g = TopK(x, two)"""
    inputs = {
        "x": random(5, 4),
        "i": ints(-1, 0, 3, -4, 2).reshape(5, 1),
        "rows": random(3, 4),
        "updates": random(5, 1),
    }
    tables = {"even_rows": ints(4, 2, 0)[:, None], "uneven_rows": ints(0, 1, 3)[:, None]}
    return model_of(nodes, inputs, "a b c d e f g", two=ints(2), **tables)


@case
def windows():
    nodes = """a = ConvTranspose<strides = [2, 3], dilations = [2, 1], pads = [1, 0, 0, 2],
            output_padding = [1, 1], group = 2>(x, w)
        b = ConvTranspose<strides = [4, 4], pads = [1, 0, 2, 1], group = 2>(x, wide)
        c = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1,
            count_include_pad = 1>(x)
        d, e = MaxPool<kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER">(x)"""
    weights = {"w": random(4, 3, 3, 2), "wide": random(4, 3, 7, 3)}
    return model_of(nodes, {"x": random(1, 4, 6, 5)}, "a b c d e", **weights)


@case
def resampling():
    nodes = """a = Resize<mode = "cubic", exclude_outside = 1>(x, , scales)
        b = Resize<mode = "linear", antialias = 1>(x, , , sizes) c = Resize(x, , scales)
        d = GridSample<padding_mode = "reflection">(x, grid)
        e = RoiAlign<output_height = 2, output_width = 3>(x, regions, owners)"""
    inputs = {
        "x": random(1, 2, 9, 10),
        "grid": 2 * random(1, 3, 3, 2),
        "regions": np.array([[1, 1, 4, 3], [-3, 0, 30, 20]], np.float32),
    }
    scales = np.array([1, 1, 1.5, 0.7], np.float32)
    return model_of(
        nodes, inputs, "a b c d e", scales=scales, sizes=ints(1, 2, 3, 4), owners=ints(0, 0)
    )


@case
def recurrent():
    nodes = """a, b = GRU<hidden_size = 3, direction = "bidirectional">(x, w, r, bias, lengths)
        c, d, e = LSTM<hidden_size = 3, direction = "reverse", clip = 0.8,
            activations = ["HardSigmoid", "Softsign", "Tanh"], activation_alpha = [0.3],
            activation_beta = [0.4]>(x, w4, r4, , , , , peepholes)"""
    inputs = {"x": random(4, 2, 5), "lengths": np.array([4, 2], np.int32)}
    gru = {"w": random(2, 9, 5), "r": random(2, 9, 3), "bias": random(2, 18)}
    lstm = {"w4": random(1, 12, 5), "r4": random(1, 12, 3), "peepholes": random(1, 9)}
    return model_of(nodes, inputs, "a b c d e", **gru, **lstm)


@case
def branches_and_loops():
    nodes = """total = ReduceSum<keepdims = 0>(x) positive = Greater(total, zero)
        negative = Not(positive)
        a = If<then_branch = t () => (float[3, 3] p) { p = MatMul(x, w) },
               else_branch = e () => (float[3, 3] q) { q = Neg(x) }>(positive)
        b = If<then_branch = t () => (float[3, 3] p) { p = MatMul(x, w) },
               else_branch = e () => (float[3, 3] q) { q = Neg(x) }>(negative)
        size = Abs(total)
        c = Loop<body = doubling (int64 i, bool go, float v) => (bool more, float next) {
            next = Add(v, v) more = Less(next, hundred) }>(, yes, size)
        d, e = Loop<body = powers (int64 i, bool go, float[3, 3] m)
                => (bool more, float[3, 3] next, float[3] row) {
            more = Identity(go) next = MatMul(m, w) row = Gather(next, i) }>(three, yes, x)
        f = Loop<body = growing (int64 i, bool go, float[?, 3] m)
                => (bool more, float[?, 3] next) {
            more = Identity(go) next = Concat<axis = 0>(m, x) }>(three, yes, x)"""
    numbers = {"zero": np.float32(0), "hundred": np.float32(100), "three": np.int64(3)}
    return model_of(
        nodes, {"x": random(3, 3)}, "a b c d e f", w=random(3, 3, seed=1), yes=True, **numbers
    )


@case
def sizes_that_the_data_decides():
    nodes = """large = Greater(x, half) found = NonZero(large) places = Transpose(found)
        chosen = GatherND(x, places) average = ReduceMean(chosen) negated = Neg(chosen)
        flipped = ScatterND(x, places, negated) joined = Concat<axis = 0>(chosen, negated)
        shares = Softmax(joined) least = ReduceMin(shares)
        count = Shape(joined)"""
    return model_of(nodes, {"x": random(4, 6)}, "average flipped least count", half=np.float32(0.5))


@case
def boxes_filtered_before_suppression():
    nodes = """good = Greater(scores, threshold) i = NonZero(good) j = NonZero(good)
        b = Gather(boxes, i) s = Gather(scores, j) per_class = Unsqueeze(s, zero)
        picks = NonMaxSuppression(b, per_class, most, overlap) count = Size(picks)
        is_empty = Equal(count, zero)
        kept = If<then_branch = t () => (int64[?] p) { p = Identity(nothing) },
            else_branch = e () => (int64[?] q) { q = Gather<axis = 1>(picks, two) }>(is_empty)
        survivors = Gather<axis = 1>(s, kept) total = ReduceSum(survivors)"""
    corners = 4 * random(20, 2)
    inputs = {"boxes": np.hstack([corners, corners + 4]), "scores": random(20)}
    limits = {"threshold": np.float32(-0.3), "overlap": np.float32([0.2]), "most": ints(99)}
    return model_of(nodes, inputs, "count total", zero=ints(0), two=2, nothing=ints(), **limits)


@case
def integer_products():
    nodes = """a = ConvInteger<pads = [1, 1, 1, 1], group = 2>(x, w, x_zero)
        b = ConvInteger(x, unsigned, x_zero, w_zero) c = MatMulInteger(x, matrix, x_zero)"""
    weights = {
        "w": bytes_of(np.int8, 4, 2, 3, 3) // 2,
        "unsigned": bytes_of(np.uint8, 3, 4, 2, 2),
        "matrix": bytes_of(np.int8, 5, 3) // 2,
    }
    zeros = {"x_zero": np.uint8(100), "w_zero": np.uint8(7)}
    return model_of(nodes, {"x": bytes_of(np.uint8, 1, 4, 5, 5)}, "a b c", **weights, **zeros)


@case
def small_floats():
    nodes = """a = Cast<to = 17>(x) b = Cast<to = 20>(x) c = Cast<to = 1>(a) d = Cast<to = 1>(b)
        y = Div(c, x) z = Div(d, x)"""
    x = random(64) * np.logspace(-4, 5, 64, dtype=np.float32)
    return model_of(nodes, {"x": x}, "y z")


@case
def signals():
    nodes = """window = HannWindow(eight) a = STFT(x, hop, window)
        b = DFT<inverse = 1>(a, six, two)"""
    numbers = {"eight": 8, "hop": 3, "six": 6, "two": 2}
    return model_of(nodes, {"x": random(1, 20, 1)}, "a b", **numbers)


@case
def optimized_encoder():
    nodes = """e, lengths = com.microsoft.EmbedLayerNormalization(
            ids, , words, places, , g, b, mask)
        a = com.microsoft.Attention<num_heads = 2>(e, qkv, qkv_bias, lengths)
        n, "", "", total = com.microsoft.SkipLayerNormalization(a, e, g, b, g)
        m = com.microsoft.MultiHeadAttention<num_heads = 2>(n, e, a, qkv_bias, mask)
        f = com.microsoft.BiasGelu(m, b) y = com.microsoft.FastGelu(f, g)"""
    inputs = {
        "ids": np.array([[3, 1, 4, 1], [5, 2, 6, 0]], np.int32),
        "mask": np.array([[1, 1, 1, 1], [1, 1, 0, 0]], np.int32),
    }
    tables = {"words": random(7, 8), "places": random(6, 8), "g": random(8), "b": random(8, seed=1)}
    return model_of(nodes, inputs, "y total", qkv=random(8, 24), qkv_bias=random(24), **tables)


@case
def optimized_decoder():
    nodes = """x = com.microsoft.GatherBlockQuantized<block_size = 16>(table, ids, table_scales)
        n = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.00001>(x, x, g)
        qkv = com.microsoft.MatMulNBits<K = 32, N = 64, bits = 4, block_size = 16>(
            n, w, scales, zeros)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1,
            do_rotary = 1, local_window_size = 3>(
            qkv, , , past_keys, past_values, last, total, cos, sin)
        z = com.microsoft.RotaryEmbedding<interleaved = 1>(y, start, cos, sin)"""
    inputs = {
        "ids": ints(2, 0)[None],
        "past_keys": random(1, 1, 4, 16),
        "past_values": random(1, 1, 4, 16, seed=1),
        "last": np.array([5], np.int32),
    }
    weights = {
        "table": bytes_of(np.uint8, 3, 16),
        "table_scales": random(3, 2),
        "w": bytes_of(np.uint8, 64, 2, 8),
        "scales": random(64, 2) / 20,
        "zeros": bytes_of(np.uint8, 64, 1),
        "cos": np.cos(3 * random(8, 8)),
        "sin": np.sin(3 * random(8, 8)),
    }
    return model_of(
        nodes, inputs, "z keys values", g=random(32), total=np.int32(6), start=ints(3), **weights
    )


@case
def quantized_by_onnx_runtime():
    nodes = """a = com.microsoft.DynamicQuantizeMatMul(x, w, scales, , bias)
        q = QuantizeLinear(x, scale, zero)
        b = com.microsoft.QGemm<alpha = 0.5>(q, scale, zero, w, scales, w_zeros, sums)
        s = com.microsoft.QLinearSigmoid(q, scale, zero, scale, zero)
        c = com.microsoft.QLinearAdd(q, scale, zero, s, scale, zero, scale, zero)
        d = com.microsoft.FusedMatMul<transA = 1, alpha = 2.0>(x, a)"""
    weights = {
        "w": bytes_of(np.int8, 6, 4) // 2,
        "w_zeros": np.zeros(4, np.int8),
        "scales": abs(random(4)),
        "bias": random(4),
        "sums": np.array([5, -900, 70, 0], np.int32),
    }
    return model_of(
        nodes, {"x": random(3, 6)}, "a b c d", scale=np.float32(0.01), zero=np.uint8(120), **weights
    )
