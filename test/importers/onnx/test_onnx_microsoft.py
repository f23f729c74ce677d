"""The operators that only ONNX Runtime defines, against it."""

import collections
import re

import numpy as np
import onnx
import pytest

import netkiln
from onnx_models import codes, model_of, normal, run_onnxruntime
from support import assert_same, runner, slow


def int32(*numbers):
    return np.array(numbers, np.int32)


FLAGS = int32([1, 1, 1, 1, 1], [0, 0, 1, 1, 0])
FEEDS = {
    "x": normal(2, 5, 32), "other": normal(2, 5, 32)[::-1], "memory": normal(2, 7, 32),
    "row": normal(2, 1, 32), "lone": normal(1, 3, 32), "matrix": normal(3, 32),
    "half": normal(2, 5, 32).astype(np.float16), "image": normal(2, 4, 6, 5),
    "k": normal(2, 5, 16), "v": normal(2, 5, 16)[::-1], "packed": normal(2, 5, 64),
    "row_k": normal(2, 1, 16), "lone_k": normal(1, 3, 16),
    "past": normal(2, 2, 2, 2, 16), "past_k": normal(2, 2, 2, 16), "heads": normal(2, 2, 7, 16),
    "cache": normal(2, 1, 8, 16), "lone_cache": normal(1, 1, 8, 16),
    "flags": FLAGS, "long_flags": np.pad(FLAGS, [(0, 0), (2, 0)], constant_values=1),
    "pair_flags": codes(2, 5, 5, dtype="int32") % 3, "dummy": int32([0], [1]),
    "ends": int32(5, 3), "bounds": int32(5, 4, 0, 2), "lasts": int32(4, 2), "last": int32(5),
    "scores": normal(1, 2, 5, 5), "row_scores": normal(2, 1, 1, 5),
    "ids": codes(2, 5, dtype="int32") % 7, "places": codes(2, 5, dtype="int64") % 9,
    "row_places": np.array([[7], [1]]), "start": np.array([3]), "q": codes(2, 5, 32) * 2,
}  # fmt: skip
STORED = {
    **{f"n{number}": np.int32(number) for number in (5, 6, 9)},
    "full": int32(8, 8), "w": normal(32, 96) / 6, "bias": normal(96), "wide": normal(32, 48) / 6,
    "gain": normal(32), "shift": normal(32)[::-1], "halves": normal(32).astype(np.float16),
    "words": normal(7, 32), "half_words": normal(7, 32).astype(np.float16),
    "table": normal(9, 32), "kinds": normal(2, 32), "sinks": normal(2),
    "cos": np.cos(normal(9, 8)), "sin": np.sin(normal(9, 8)),
    "few_cos": np.cos(normal(9, 4)), "few_sin": np.sin(normal(9, 4)),
    "filter": normal(4, 4, 3, 3), "channels": normal(4),
    "s": np.float32(0.021), "t": np.float32(0.003), "z": np.uint8(120), "signed_z": np.int8(3),
    "codes": codes(32, 96, dtype="int8") - 64, "steps": normal(96) / 200,
    "zeros": np.zeros(96, np.int8), "word_codes": codes(7, 32), "gain_codes": codes(32),
    **{f"bits{bits}": codes(6, 2, 2 * bits) * 2 + codes(2 * bits) % 2 for bits in (2, 4, 8)},
    "three_blocks": codes(6, 3, 8) * 2, "three_scales": normal(18), "three_zeros": codes(6, 2),
    "scales": normal(6, 2), "nibbles": codes(6, 1), "bytes": codes(6, 2), "six": normal(6),
    "rows": codes(7, 16) * 2, "row_scales": normal(7, 2), "row_zeros": codes(7, 1),
    "more": normal(32, 40),
}  # fmt: skip
COMPILED = "attention", "group_steps"
GROUPS = "num_heads = 2, kv_num_heads = 1"
CASES = {
    "attention": """
        a = ms.Attention<num_heads = 2>(x, w, bias)
        b = ms.Attention<num_heads = 2, scale = 0.4>(x, w, bias, ends)
        c = ms.Attention<num_heads = 4, mask_filter_value = -2.0>(x, w, bias, bounds)
        d = ms.Attention<num_heads = 2, unidirectional = 1>(x, w, bias, flags)
        e = ms.Attention<num_heads = 2>(x, w, bias, pair_flags, , scores)
        f = ms.Attention<num_heads = 2>(x, w, bias, dummy)
        g, h = ms.Attention<num_heads = 2, unidirectional = 1>(x, w, bias, long_flags, past)
        i = ms.Attention<num_heads = 2, qkv_hidden_sizes = [24, 24, 48]>(x, w, bias)""",
    "multi_head": """
        a = ms.MultiHeadAttention<num_heads = 2>(x, memory, memory, bias, long_flags)
        b = ms.MultiHeadAttention<num_heads = 2, scale = 0.1>(x, other, x, , ends, scores)
        c = ms.MultiHeadAttention<num_heads = 2>(x, heads, heads, bias)
        d, e, f = ms.MultiHeadAttention<num_heads = 2, unidirectional = 1>(
            x, other, x, bias, , , past_k, past_k)
        g = ms.MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, other, x, , flags)
        h = ms.MultiHeadAttention<num_heads = 2, unidirectional = 1>(row, memory, memory)""",
    "group_prompts": f"""
        a, a1, a2 = ms.GroupQueryAttention<{GROUPS}>(x, k, v, , , lasts, n5)
        b, b1, b2 = ms.GroupQueryAttention<{GROUPS}, do_rotary = 1, local_window_size = 3>(
            packed, , , cache, cache, lasts, n5, cos, sin)
        c, c1, c2 = ms.GroupQueryAttention<{GROUPS}, softcap = 1.5, smooth_softmax = 1>(
            x, k, v, , , lasts, n5, , , , scores)
        d, d1, d2 = ms.GroupQueryAttention<{GROUPS}, causal = 0>(x, k, v, , , lasts, n5)
        e, e1, e2 = ms.GroupQueryAttention<{GROUPS}, do_rotary = 1>(
            x, k, v, , , lasts, n5, cos, sin, places)""",
    "group_steps": f"""
        a, a1, a2 = ms.GroupQueryAttention<{GROUPS}, do_rotary = 1, rotary_interleaved = 1>(
            row, row_k, row_k, cache, cache, lasts, n5, cos, sin)
        b, b1, b2 = ms.GroupQueryAttention<{GROUPS}, scale = 0.5, local_window_size = 4>(
            row, row_k, row_k, cache, cache, full, n9)
        c, c1, c2 = ms.GroupQueryAttention<{GROUPS}, do_rotary = 1>(
            row, row_k, row_k, cache, cache, lasts, n5, cos, sin, row_places, row_scores, sinks)
        d, d1, d2 = ms.GroupQueryAttention<{GROUPS}, do_rotary = 1>(
            lone, lone_k, lone_k, lone_cache, lone_cache, last, n6, cos, sin)""",
    "rotary": """
        a = ms.RotaryEmbedding(x, places, cos, sin)
        b = ms.RotaryEmbedding<interleaved = 1, scale = 2.0>(x, start, cos, sin)
        c = ms.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 8>(x, places, few_cos, few_sin)
        first = Sub(start, start) d = ms.RotaryEmbedding(heads, first, cos, sin)""",
    "embeddings": """
        a, b, c = ms.EmbedLayerNormalization(ids, flags, words, table, kinds, gain, shift, flags)
        turned = Cast<to = 6>(places)
        d, e = ms.EmbedLayerNormalization<epsilon = 0.1>(
            ids, , words, table, , gain, shift, , turned)
        f, g = ms.QEmbedLayerNormalization(ids, , word_codes, word_codes, , gain_codes, gain_codes,
            flags, s, t, , s, t, z, z, , z, z)""",
    "norms": """
        a, , , b = ms.SkipLayerNormalization(x, other, gain, shift, gain)
        c = ms.SkipLayerNormalization<epsilon = 0.1>(x, other, gain)
        d, , , e = ms.SkipSimplifiedLayerNormalization(x, other, gain, shift)
        f, g = SimplifiedLayerNormalization(x, gain) h = LayerNormalization(x, gain, shift)""",
    "activations": """
        a = ms.Gelu(x) b = ms.BiasGelu(x, gain) c = ms.FastGelu(x) d = ms.FastGelu(x, gain)
        e = ms.QuickGelu(x) f = ms.QuickGelu<alpha = 1.0>(x)""",
    "experimental": """
        a = Affine<alpha = 2.0>(x) b = ScaledTanh<alpha = 2.0, beta = 0.5>(x)
        c = ParametricSoftplus<alpha = 2.0, beta = 0.5>(x) d = ThresholdedRelu(x)
        e = ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0, 4.0]>(image)""",
    "fused": """
        a = ms.FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(image, filter)
        b = ms.FusedConv<activation = "Clip", activation_params = [0.0, 6.0], pads = [1, 1, 1, 1]>(
            image, filter, channels, image)
        c = ms.FusedGemm<activation = "Selu", activation_alpha = 1.5, activation_gamma = 0.7,
                         beta = 2.0>(matrix, w, bias)
        d = ms.FusedGemm<activation = "Relu", transB = 1>(matrix, words)
        e = ms.FusedMatMul<transB = 1, alpha = 0.5>(x, memory)
        f = ms.FusedMatMul<transBatchA = 1, transBatchB = 1, transA = 1>(x, other)
        g = ms.TransposeMatMul<transA = 1>(x, other)""",
    "quantized": """
        a = ms.DynamicQuantizeMatMul(x, codes, steps, zeros, bias)
        b = ms.DynamicQuantizeMatMul(x, codes, t)
        c = ms.MatMulIntegerToFloat(q, codes, s, t, z, signed_z, bias)
        d = ms.QAttention<num_heads = 2>(q, codes, bias, s, steps, ends, z, zeros)
        e, f = ms.QAttention<num_heads = 2, unidirectional = 1>(q, codes, bias, s, t, , z, , past)
        low = Less(x, other) flipped = Identity(q)
        g = ms.QLinearWhere(low, q, s, z, flipped, t, z, s, z)""",
    "packed": """
        a = ms.MatMulNBits<K = 32, N = 6, block_size = 16, bits = 4>(x, bits4, scales)
        b = ms.MatMulNBits<K = 32, N = 6, block_size = 16, bits = 4>(
            x, bits4, scales, nibbles, , six)
        c = ms.MatMulNBits<K = 32, N = 6, block_size = 16, bits = 4>(x, bits4, scales, scales)
        d = ms.MatMulNBits<K = 32, N = 6, block_size = 16, bits = 8>(x, bits8, scales, bytes)
        e = ms.MatMulNBits<K = 32, N = 6, block_size = 16, bits = 2>(x, bits2, scales)
        longer = MatMul(x, more) f = ms.MatMulNBits<K = 40, N = 6, block_size = 16, bits = 4>(
            longer, three_blocks, three_scales, three_zeros)
        g = ms.GatherBlockQuantized<block_size = 16>(rows, ids, row_scales)
        h = ms.GatherBlockQuantized<block_size = 16>(rows, ids, row_scales, row_zeros)""",
}  # fmt: skip


def build(text, feeds=FEEDS, opset=13):
    return model_of(opset, text.replace("ms.", "com.microsoft."), feeds, STORED)


def load(proto, folder, **options):
    onnx.save(proto, folder / "model.onnx")
    return netkiln.load(folder / "model.onnx", **options)


@pytest.mark.parametrize(
    ("name", "path"),
    [*((name, "evaluator") for name in CASES), *(slow(name, "kernels") for name in COMPILED)],
)
def test_case(name, path, tmp_path):
    proto, feeds = build(CASES[name], opset=9 if name == "experimental" else 13)
    outputs = runner(load(proto, tmp_path), path)(feeds)
    assert_same(outputs, run_onnxruntime(proto, feeds), atol=3e-4 if name == "packed" else 3e-5)


# ONNX Runtime has no CPU kernel for these, so each stands beside its definition.
SPELLED_OUT = {
    "y = ms.BiasAdd(x, gain, other)": "y = Sum(x, gain, other)",
    "y = ms.BiasSplitGelu(x, gain)": """
        a = Add(x, gain) b, c = Split<axis = 2, num_outputs = 2>(a) d = Gelu(c) y = Mul(b, d)""",
    """last_image = Transpose<perm = [0, 2, 3, 1]>(image)
       turned = Transpose<perm = [0, 2, 3, 1]>(filter)
       a = ms.NhwcConv<strides = [2, 1]>(last_image, turned, channels)
       b = ms.SkipGroupNorm<groups = 2, activation = 0>(a, channels, channels, a, channels)
       y = Transpose<perm = [0, 3, 1, 2]>(b)""": """
        a = Conv<strides = [2, 1]>(image, filter, channels) b = Add(a, a)
        shape = Constant<value_ints = [4, 1, 1]>() column = Reshape(channels, shape)
        c = Add(b, column) y = GroupNormalization<num_groups = 2>(c, channels, channels)""",
    "y = ms.GroupNorm<groups = 2, activation = 1, channels_last = 0>(image, channels, channels)":
        """a = GroupNormalization<num_groups = 2>(image, channels, channels) b = Sigmoid(a)
           y = Mul(a, b)""",
    """shape = Constant<value_ints = [2, 5, 2, 1, 16]>()
       a = Reshape(x, shape) b = Reshape(other, shape)
       c = Concat<axis = 3>(a, b, a) y = ms.MultiHeadAttention<num_heads = 2>(c, , , bias)""":
        "y = ms.MultiHeadAttention<num_heads = 2>(x, other, x, bias)",
}  # fmt: skip


@pytest.mark.parametrize("text", SPELLED_OUT, ids=lambda text: re.findall(r"ms\.(\w+)", text)[0])
def test_against_its_definition(text, tmp_path):
    proto, feeds = build(text, opset=21)
    expected = run_onnxruntime(*build(SPELLED_OUT[text], opset=21))
    assert_same(load(proto, tmp_path).evaluate(feeds), expected)


def test_halves(tmp_path):
    proto, feeds = build("""
        a, , , b = ms.SkipSimplifiedLayerNormalization(half, half, halves)
        c = SimplifiedLayerNormalization(half, halves)
        d, e, f = ms.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
            half, half, half, , , lasts, n5)""")
    expected = run_onnxruntime(proto, feeds)
    assert_same(load(proto, tmp_path).evaluate(feeds), expected, rtol=5e-3, atol=5e-3)


def test_a_layer_ends_in_fused_ops(tmp_path):
    proto, _ = build("""
        a = ms.Attention<num_heads = 2>(x, w, bias, ends)
        b = ms.SkipLayerNormalization(a, x, gain, shift)
        c = ms.Attention<num_heads = 2>(b, w, bias, ends)
        d = ms.SkipSimplifiedLayerNormalization(c, b, gain) e = ms.BiasGelu(d, shift)""")
    counts = collections.Counter(
        re.findall(r'"kiln\.(\w+)"', load(proto, tmp_path).mlir("optimized"))
    )
    assert [counts[op] for op in ("attention", "layer_norm", "gelu", "matmul")] == [2, 2, 1, 6]
    assert counts["select"] == 1  # the layers share their mask


STEP = f"""
    axis = Constant<value_ints = [1]>() one = Constant<value_int = 1>()
    count = ReduceSum<keepdims = 0>(mask, axis) less = Sub(count, one) newest = Cast<to = 6>(less)
    shape = Shape(mask) width = Gather(shape, one) total = Cast<to = 6>(width)
    y, next_k, next_v = ms.GroupQueryAttention<{GROUPS}, do_rotary = 1>(
        packed, , , old_k, old_v, newest, total, cos, sin)"""


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, "batch"])
def test_decoding_with_a_tied_cache(batch, tmp_path):
    rows = 1 if batch == 1 else 2
    empty, mask = np.zeros((rows, 1, 0, 16), np.float32), np.zeros((rows, 0), np.int64)
    feeds = {"packed": FEEDS["packed"], "mask": mask, "old_k": empty, "old_v": empty}
    proto, _ = build(STEP, feeds)
    cache = batch, 1, "past", 16
    shapes = (batch, "tokens", 64), (batch, "total"), cache, cache
    for value, shape in zip(proto.graph.input, shapes, strict=True):
        value.CopyFrom(
            onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape)
        )
    model = load(proto, tmp_path, state={"old_*": "next_*"}, sizes={"past": 9})
    assert ("kiln.insert" in model.mlir("optimized")) == (batch == 1)
    session = netkiln.Session(model.compile())
    for step, tokens in enumerate([3, 1, 1]):
        kept = np.ones((rows, tokens), np.int64)
        kept[1:, 2:] = 0  # the second prompt is shorter
        feeds["mask"] = np.concatenate([feeds["mask"], kept], 1)
        feeds["packed"] = FEEDS["packed"][:rows, step : step + tokens]
        expected = run_onnxruntime(proto, feeds)
        feeds |= {"old_k": expected.pop("next_k"), "old_v": expected.pop("next_v")}
        assert_same(session.run({name: feeds[name] for name in ("packed", "mask")}), expected)


@pytest.mark.slow
def test_codes_stay_packed(tmp_path):
    stored = {"packed": codes(512, 16, 16) * 2, "scales": normal(512, 16) / 50}
    text = "y = com.microsoft.MatMulNBits<K = 512, N = 512, block_size = 32>(x, packed, scales)"
    proto, feeds = model_of(13, text, {"x": normal(3, 512)}, stored)
    artifact = load(proto, tmp_path).compile()
    assert_same(netkiln.Session(artifact).run(feeds), run_onnxruntime(proto, feeds), atol=1e-4)
    artifact.save(tmp_path / "model.vmfb")
    assert (tmp_path / "model.vmfb").stat().st_size < 512 * 512


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y = ms.Attention<num_heads = 2>(x, w, bias, long_flags)", "is no mask"),
        ("y = ms.Attention<num_heads = 2, do_rotary = 1>(x, w, bias)", "do_rotary"),
        ("y = ms.Attention<num_heads = 5>(x, w, bias)", "5 heads"),
        ("y = ms.Attention(x, w, bias)", "num_heads"),
        ('y = ms.FusedConv<activation = "Clip">(image, filter)', "2 parameter"),
        (f"y = ms.GroupQueryAttention<{GROUPS}>(x, k, v, , , full, n5)", "seqlens_k"),
    ],
)
def test_refusal(text, cause, tmp_path):
    with pytest.raises(netkiln.NetkilnError, match=cause):
        load(build(text)[0], tmp_path)
