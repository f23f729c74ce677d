"""Expressions by family, for the Khronos executor and for tract, where each of them is right."""

import re

import numpy as np

_random = np.random.default_rng(0)


def _normal(*shape):
    return _random.standard_normal(shape, np.float32)


def _whole(low, high, *shape):
    return _random.integers(low, high, shape, np.int32)


TENSORS = {
    "m": _normal(3, 4),
    "n": _normal(3, 4),
    "row": _normal(1, 4),
    "column": _normal(3),
    "unit": _random.uniform(-0.9, 0.9, (3, 4)).astype("f"),
    "positive": _random.uniform(1.1, 9, (3, 4)).astype("f"),
    "halves": np.float32([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, np.nan]),
    "p": _normal(3, 4) > 0,
    "q": _normal(3, 4) > 0,
    "i": _whole(-50, 50, 3, 4),
    "j": _whole(1, 9, 3, 4),
    "picks": _whole(0, 3, 2, 4),
    "order": np.int32([[2, 0, 1, 2], [0, 1, 2, 0]]),
    "pairs": np.int32([[2, 1], [0, 3]]),
    "line": _normal(2, 4, 9),
    "line_filter": _normal(6, 4, 3),
    "image": _normal(2, 4, 6, 8),
    "kernel": _normal(6, 4, 3, 2),
    "halved": _normal(6, 2, 3, 3),
    "planes": _normal(4, 1, 3, 3),
    "doubled": _normal(8, 1, 2, 2),
    "points": _normal(6, 4, 1, 1),
    "spread": _normal(4, 3, 3, 2),
    "mixer": _normal(4, 4, 1, 1),
    "six": _normal(1, 6),
    "volume": _normal(1, 2, 4, 5, 3),
    "cube": _normal(3, 2, 2, 3, 2),
    "queries": _normal(2, 4, 3, 8),
    "scores": _normal(2, 4, 3, 6),
    "keys": _normal(2, 2, 6, 8),
}


def feeds_for(statements):
    words = set(re.findall(r"\b\w+\b(?! =)", statements))
    return {name: x for name, x in TENSORS.items() if name in words}


def _each(names, arguments):
    return [f"{name}({arguments})" for name in names.split()]


_STEPPED = "stride = [1, 1, 2, 3], dilation = [1, 1, 2, 1]"
_PADDED = "padding = [(0, 0), (0, 0), (1, 2), (1, 0)]"
_CODES = "bits = 4, signed = false, symmetric = false"

STANDARD_CASES = {
    "arithmetic": [
        *_each("copy neg rcp exp sin cos tan sinh cosh tanh atan asinh abs sign floor ceil", "m"),
        *_each("round sqr rsqr", "m"),
        *_each("asin acos atanh", "unit"),
        *_each("log log2 acosh sqrt rsqrt", "positive"),
        *_each("add sub mul div lt gt le ge eq ne min max", "m, n"),
        *_each("sub", "m, row") + _each("sub", "m, column") + _each("sub", "2.0, m"),
        "pow(positive, m)",
        "pow(m, 3.0)",
        *_each("and or", "p, q"),
        "not(p)",
        "select(p, m, row)",
        "clamp(m, -0.5, row)",
        "add_n([m, n, positive])",
        "cast<scalar>(i)",
        "cast<integer>(positive)",
        "constant<scalar>(shape = [2, 2], value = [1.0, 2.0, 3.0, 4.0])",
    ],
    "activations": [
        *_each("sigmoid relu elu selu gelu silu softplus softmax", "m"),
        "prelu(m, row)",
        "leaky_relu(m, alpha = 0.2)",
        "elu(m, alpha = 0.3)",
        "softabs(m, epsilon = 0.1)",
        "softmax(image, axes = [2])",
    ],
    "convolution": [
        "conv(image, kernel, six)",
        "conv(image, kernel, 0.5, stride = [2, 3], dilation = [2, 1])",
        "conv(image, halved, six, padding = [(0, 2), (1, 0)], groups = 2)",
        "conv(image, planes, groups = 0, stride = [2, 2])",
        "conv(image, doubled, groups = 0)",
        "conv(line, line_filter, six, stride = [2])",
        "conv(volume, cube, padding = [(1, 0), (0, 0), (0, 1)])",
        "deconv(image, spread, stride = [2, 2])",
        "deconv(image, spread, stride = [2, 3], padding = [(1, 0), (0, 1)], dilation = [1, 2])",
        "deconv(image, spread, six, stride = [2, 2], groups = 2, output_shape = [2, 6, 11, 15])",
        "separable_conv(image, planes, points, six, stride = [2, 1])",
        "separable_deconv(image, planes, mixer, stride = [2, 1])",
    ],
    "pooling": [
        *_each("max_pool avg_pool rms_pool box", f"image, size = [1, 1, 3, 2], {_STEPPED}"),
        *_each("max_pool avg_pool", f"image, size = [1, 1, 3, 3], border = 'ignore', {_PADDED}"),
        *_each("max_pool avg_pool", "image, size = [2, 3, 1, 2]"),
        "debox(image, size = [1, 1, 3, 2], stride = [1, 1, 2, 2])",
        *_each("nearest_downsample area_downsample nearest_upsample", "image, factor = [3, 2]"),
        "multilinear_upsample(image, factor = [2, 2])",
        "multilinear_upsample(image, factor = [2, 2], border = 'constant')",
        "multilinear_upsample(image, factor = [2, 2], method = 'asymmetric')",
    ],
    "reductions": [
        *_each("sum_reduce mean_reduce max_reduce min_reduce", "image, axes = [0, 2]"),
        *_each("argmax_reduce argmin_reduce", "image, axes = [2]"),
        *_each("all_reduce any_reduce", "p, axes = [0]"),
        "sum_reduce(image, axes = [1], normalize = true)",
        "(2) moments(image, axes = [2, 3])",
        "local_response_normalization(image, size = [1, 3, 1, 1], alpha = 0.1, beta = 0.75)",
        "local_mean_normalization(image, size = [1, 1, 3, 3])",
        "local_variance_normalization(image, size = [1, 1, 3, 3], bias = 0.1, epsilon = 0.9)",
        "local_contrast_normalization(image, size = [1, 1, 3, 3], bias = 0.1)",
        *_each("l1_normalization l2_normalization", "image, axes = [1], bias = 0.1, epsilon = 2.0"),
        "batch_normalization(m, row, positive, row, n, epsilon = 0.01)",
    ],
    "shapes": [
        "reshape(image, shape = [0, -1, 4])",
        "reshape(image, shape = [3, 8], axis_start = 1, axis_count = 2)",
        "squeeze(row, axes = [0])",
        "unsqueeze(m, axes = [0, 2])",
        "transpose(image, axes = [1, 2, 0])",
        "[2] split(image, axis = 3, ratios = [1, 3])",
        "[3] unstack(m, axis = 0)",
        "[2] copy_n(m, times = 2)",
        "concat([m, row, n], axis = 0)",
        "stack([m, n], axis = 1)",
        "slice(image, axes = [2, 3], begin = [1, -3], end = [0, -1])",
        "slice(image, axes = [3], begin = [7], end = [1], stride = [-2])",
        *(
            f"pad(m, padding = [(1, 2), (2, 0)], border = '{border}')"
            for border in ("constant", "replicate", "reflect", "reflect-even")
        ),
        "tile(m, repeats = [2, 3])",
        "gather(image, picks, axis = 2)",
        "matmul(m, n, transposeA = true)",
        "matmul(queries, image, transposeB = true)",
        "linear(m, n, 0.5)",
    ],
    "quantization": [
        "linear_quantize(m, -1.0, 1.3, bits = 5)",
        f"min_max_linear_quantize(m, -1.0, 2.0, {_CODES})",
        f"zero_point_linear_quantize(m, zero_point = 7, scale = 0.21, {_CODES})",
        "logarithmic_quantize(m, 1.5, bits = 2)",
    ],
}

_WINDOW = "stride = [2, 2], dilation = [1, 1], padding = [(1, 0), (0, 1)], border = 'constant'"
_TYPES = "datum_type = 'f32', acc_datum_type = 'f32'"

TRACT_CASES = {
    "arithmetic": [
        *_each("recip square tract_core_erf tract_core_hard_swish tract_core_silu", "m"),
        *_each("tract_core_gelu_approx tract_transformers_gelu_approx", "m, fast_impl = false"),
        "tract_transformers_silu(m)",
        *_each("round tract_core_round_even tract_core_is_nan", "halves"),
        *_each("tract_core_bitand tract_core_bitor tract_core_bitxor add mul div", "i, j"),
        *_each("sign abs", "i"),
        "tract_core_xor(p, q)",
        "m * [[1.0], [2.0], [3.0]] + 1.0",
        *(f"tract_core_cast(m * 100.0, to = '{to}')" for to in ("i64", "i8", "u8", "f16", "bool")),
        *_each("tract_core_softmax tract_core_log_softmax", "image, axes = [2]"),
        "tract_core_product_reduce(m, axes = [1])",
        "argmax_reduce(m, axes = [1])",
        *_each("tract_core_rms_norm tract_transformers_rms_norm", "m, axis = 1, eps = 0.01"),
    ],
    "products": [
        f"deconv(image, kernel, six, {_WINDOW}, groups = 1)",
        f"deconv(image, halved, six, {_WINDOW}, groups = 2)",
        f"deconv(image, planes, 0.0, {_WINDOW}, groups = 4)",
        f"max_pool(image - 9.0, size = [1, 1, 3, 3], border = 'constant', {_PADDED})",
        f"avg_pool(image, size = [1, 1, 3, 3], border = 'constant', {_PADDED})",
        f"avg_pool(image, size = [1, 1, 3, 3], border = 'ignore', {_PADDED})",
        "linear(m, n, column)",
        "tract_core_einsum([queries, image], expr = 'bhqd,bhkd->hqk', acc = 'f32', output = '')",
        "tract_core_einsum([m, row], expr = 'ij,kj->ki', acc = 'f32', output = '')",
        f"tract_transformers_sdpa(queries, image, image, scores, {_TYPES}, is_causal = false)",
        f"tract_transformers_sdpa(image, keys, keys, scale = 0.5, {_TYPES}, is_causal = true)",
        f"tract_transformers_sdpa(queries, keys, keys, {_TYPES}, is_causal = true)",
    ],
    "indexing": [
        "reshape(m, shape = [tract_core_shape_of(m)[1], -1])",
        "tract_core_range(2, 11, step = 3)",
        "tract_core_broadcast(row, shape = [3, 4])",
        "tract_core_downsample(image, axis = 3, stride = 3, modulo = 1)",
        "tract_core_downsample(image, axis = 3, stride = -3, modulo = 0)",
        "slice(image, axes = [3], begin = [1], end = [7], stride = [2])",
        "slice(image, axes = [2, 3], begin = [1, 2], end = [0, -1])",
        "tract_core_trilu(m, 1, upper = true)",
        "tract_core_trilu(m, -1, upper = false)",
        "(2) tract_core_topk(m, 2, axis = 1, largest = true)",
        "(2) tract_core_topk(m, 2, axis = 0, largest = false)",
        "tract_core_gather(m, picks, axis = 1)",
        "tract_core_gather_elements(m, picks, axis = 0)",
        "tract_core_gather_nd(m, pairs, batch_dims = 0)",
        "tract_core_scatter_elements(m, order, tile(row, repeats = [2, 1]), axis = 0)",
        "tract_core_scatter_nd(m, pairs, [7.0, 8.0], reduction = 'add')",
    ],
    "resizing": [
        f"tract_core_resize(image, [1.0, 1.0, {scales}], coord_transformer = '{transformer}', "
        f"interpolator = '{interpolator}', nearest_mode = '{mode}')"
        for scales in ("2.0, 1.5", "0.5, 0.7")
        for transformer in ("half_pixel", "align_corners", "asymmetric")
        for interpolator, mode in [
            ("nearest", "floor"),
            ("nearest", "round_prefer_ceil"),
            ("linear", "floor"),
            ("cubic", "floor"),
        ]
    ],
}
