"""What ONNX's node tests leave out: older versions, rare attributes, and other domains."""

import numpy as np

from onnx_models import codes, normal

FEEDS = {
    "x": normal(2, 3, 4),
    "y": normal(3, 4),
    "m": normal(4, 4),
    "v": normal(4),
    "image": normal(1, 4, 7, 6),
    "half": (normal(3, 4) * 300).astype(np.float16),
    "n": codes(3, 4, dtype="int64") % 19 - 9,
    "ids": np.array([2, -1, 0, 2]),
    "fill": np.array(0.5, np.float32),
    "lengths": np.array([2, 1, 2], np.int32),
    "ends": np.array([2, 0], np.int32),
    "shifts": normal(1, 24, 3, 2) * 2,
    "shares": normal(1, 12, 3, 2),
    "q": codes(1, 4, 7, 6) * 2,
    "rows": codes(2, 3, 4) * 2,
}
STORED = {
    **{f"i{'_'.join(map(str, ints))}".replace("-", "m"): np.array(ints) for ints in [
        [0], [1], [2], [-1], [-2], [-99], [0, 2], [1, 3], [0, -1], [2, 1, 2], [1, 4, 3, 9],
        [1, -1, 0, 2], [1, 4, 1, 13], [1, 8],
    ]},
    "one": np.array(1),
    "empty": np.zeros(0, np.float32),
    "up": np.float32([1, 1, 2, 1.5]),
    "down": np.float32([1, 1, 0.6, 0.5]),
    "pair": np.float32([-1, 3]),
    "positive": np.float32([1.5, 0.25]),
    "halves": normal(4).astype(np.float16),
    "w": normal(4, 2, 3, 2),
    **{f"W{gates}": normal(2, gates * 2, 4) for gates in (1, 3, 4)},
    **{f"R{gates}": normal(2, gates * 2, 2) for gates in (1, 3, 4)},
    **{f"B{gates}": normal(2, gates * 4) for gates in (1, 3, 4)},
    "P": normal(2, 6),
    "H": normal(2, 3, 2),
    "s": np.float32(0.021),
    "t": np.float32(0.37),
    "z": np.uint8(120),
    "scales": np.float32([0.011, 0.02, 0.013, 0.005]),
    "zeros": np.zeros(4, np.int8),
    "offsets": codes(4),
    "filter": codes(4, 2, 3, 2, dtype="int8") - 64,
    "unsigned_filter": codes(4, 4, 3, 2),
    "matrix": codes(4, 4, dtype="int8") - 64,
    "unsigned_matrix": codes(4, 4),
    "bias": codes(4, dtype="int32") * 9,
}  # fmt: skip

# By name: the opsets, and the nodes.
CASES = {
    "elementwise": ([9, 13, 21], """
        u = Tanh(y) p = Exp(y) a1 = Acos(u) a2 = Asin(u) a3 = Atan(y) a4 = Atanh(u) a5 = Asinh(y)
        big = Cosh(y) a6 = Acosh(big) a7 = Sinh(y) a8 = Sin(y) a9 = Cos(y) b1 = Tan(u) b2 = Log(p)
        b3 = Sqrt(p) b4 = Erf(y) b5 = Abs(n) b6 = Neg(y) b7 = Ceil(y) b8 = Floor(y) b9 = Sign(n)
        c1 = Reciprocal(p) c2 = Pow(p, x) c3 = Sum(x, y, v) c4 = Mean(x, x, x) c5 = Max(x, y, v)
        c6 = Min(x, y) c7 = Sub(x, y) c8 = Div(x, p) c9 = Mul(n, n) lt = Less(x, y)
        gt = Greater(x, v) d1 = And(lt, gt) d2 = Or(lt, gt) d3 = Xor(lt, gt) d4 = Not(lt)
        d5 = Where(lt, y, v) d6 = Equal(n, ids) d7 = IsNaN(y) d8 = Cast<to = 6>(x)
        e1 = Relu(x) e2 = LeakyRelu(x) e3 = PRelu(x, v) e4 = Elu<alpha = 0.5>(x) e5 = Selu(x)
        e6 = HardSigmoid(x) e7 = Sigmoid(x) e8 = Softplus(x) e9 = Softsign(x) f1 = Dropout(x)
        f2 = Softmax(x) f3 = LogSoftmax<axis = 0>(x) f4 = Shrink(x) f5 = Identity(x)"""),
    "newer_elementwise": ([20], """
        a = Round(x) b = IsInf(x) c = LessOrEqual(x, y) d = GreaterOrEqual(x, y) e = Gelu(x)
        f = Gelu<approximate = "tanh">(x) g = Mish(x) h = HardSwish(x) i = Celu<alpha = 2.0>(x)
        j = Mod(n, im2) k = Mod<fmod = 1>(x, v) l = Clip(x, fill) o = Clip(n, , one)
        p = CastLike(n, x) r = BitwiseAnd(n, ids) u = BitwiseOr(n, ids) aa = BitwiseXor(n, ids)
        ab = BitwiseNot(n) magnitude = Abs(ids) ac = Pow(n, magnitude) ad = Pow(x, i2)"""),
    "attributes_that_became_inputs": ([9], """
        a = Clip<min = -0.5>(x) b = Pad<pads = [1, -1, 0, 2], value = 2.0>(y)
        c = Slice<starts = [1, -3], ends = [99, -1], axes = [0, 2]>(x)
        d, e = Split<axis = 2, split = [1, 3]>(x) u = Unsqueeze<axes = [3, 0]>(y)
        f = Squeeze<axes = [0]>(u) g, h = TopK<k = 2>(x) i = Upsample(image, up)
        j = Upsample<mode = "linear">(image, up) k = ReduceSum<axes = [1], keepdims = 0>(x)
        places = Constant<value = int64[1, 4] {2, 0, 1, 0}>() row = Unsqueeze<axes = [0]>(v)
        l = Scatter(y, places, row)"""),
    "shapes": ([13, 21], """
        dims = Shape(x) count = Size(x) a = ConstantOfShape(dims) b = Reshape(x, i0_m1)
        c = Flatten<axis = -1>(x) d = Transpose(x) e = Expand(y, dims) f = Tile(x, i2_1_2)
        g = Concat<axis = -1>(x, x) h, i = Split<axis = 2>(x, i1_3)
        j = Slice(x, im1, im99, i2, im2)
        k = Slice(x, im99, im99, i1, im1) l = Range(one, count, one) o = Gather<axis = 1>(x, ids)
        p = Gather<axis = -1>(x, one) r = DepthToSpace<blocksize = 2>(image)
        u = SpaceToDepth<blocksize = 2>(r) aa = Pad(y, i1_m1_0_2, fill) ab = NonZero(pair)
        ac = Pad<mode = "edge">(y, i1_m1_0_2) ad = OneHot<axis = 0>(ids, i2, pair)"""),
    "reductions": ([9, 17], """
        p = Exp(x) a = ReduceL1<axes = [0, 2]>(x) b = ReduceL2(x) c = ReduceLogSum<axes = [1]>(p)
        d = ReduceLogSumExp<axes = [2], keepdims = 0>(x) e = ReduceMax<axes = [1]>(x)
        f = ReduceMin(x) g = ReduceMean<axes = [-1]>(x) h = ReduceProd<axes = [0]>(n)
        i = ReduceSumSquare<axes = [0]>(x) j = ArgMax(x) k = ArgMin<axis = 2, keepdims = 0>(x)"""),
    "indexing": ([18], """
        three = Constant<value_int = 3>() places = Mod(n, three) a = GatherElements(y, places)
        b = ScatterElements<reduction = "mul">(y, places, y) column = Unsqueeze(ids, i1)
        c = ScatterElements<reduction = "max", axis = 1>(y, places, y) d = GatherND(y, column)
        e = ScatterND<reduction = "min">(y, column, m)
        f = ScatterND<reduction = "add">(y, column, m)
        g = CumSum<reverse = 1, exclusive = 1>(x, one) h = Trilu<upper = 0>(x, one)"""),
    "placement": ([19], """
        a = EyeLike<k = 1, dtype = 6>(y) b = Hardmax<axis = 1>(x)
        pooled, places = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(image) dims = Shape(image)
        c = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(pooled, places, dims)
        d = Col2Im<pads = [0, 1, 0, 2], strides = [1, 2], dilations = [1, 2]>(x, i1_8, i1_3)
        unsigned = Cast<to = 13>(offsets) three = Constant<value = uint64 {3}>()
        e = BitShift<direction = "LEFT">(unsigned, three)
        f = BitShift<direction = "RIGHT">(unsigned, three)
        g = LpPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 0, 1], p = 3,
                   ceil_mode = 1>(image)
        h = GlobalLpPool(image)
        i = DeformConv<group = 2, offset_group = 2, strides = [2, 3], pads = [1, 0, 0, 0]>(
            image, w, shifts, v, shares)"""),
    "older_hardmax": ([11], "a = Hardmax(x)"),
    "newest": ([26], """
        a = BitCast<to = 6>(x) starts = Cast<to = 7>(ends) new = Slice(x, i0, i2, i1)
        b = TensorScatter<mode = "circular">(x, new, starts) no = Constant<value = bool {0}>()
        c = Dropout(x, fill, no)"""),
    "computed_scales": ([19], """
        two = Constant<value = float[2] {1, 1}>() image_scales = Add(fill, positive)
        all = Concat<axis = 0>(two, image_scales) a = Resize(image, , all)
        b = Resize<mode = "linear">(image, , all)"""),
    "products": ([13], """
        a = MatMul(x, m) b = MatMul(v, m) c = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(y, m, v)
        d = Einsum<equation = "...j, kj">(x, m) turned = Transpose(n) e = MatMul(n, turned)"""),
    "windows": ([11, 19], """
        a = Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 1]>(image, w, v)
        b = Conv<group = 2, pads = [1, 0, 2, 1], dilations = [2, 1]>(image, w)
        c = ConvTranspose<group = 2, strides = [2, 2], auto_pad = "SAME_UPPER">(image, w, v)
        d = ConvTranspose<strides = [2, 2], output_shape = [14, 11]>(image, w)
        e, f = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 0, 1],
                       ceil_mode = 1>(image)
        g, h = MaxPool<kernel_shape = [2, 2], dilations = [2, 1], storage_order = 1>(image)
        i = AveragePool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(image)
        j = GlobalAveragePool(image) k = GlobalMaxPool(x)"""),
    "overhanging_averages": ([19], """
        a = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1,
                        count_include_pad = 1>(image)
        b = AveragePool<kernel_shape = [4, 4], strides = [2, 3], ceil_mode = 1,
                        count_include_pad = 1>(image)"""),
    "normalization": ([9, 15], """
        p = Exp(v) a = BatchNormalization(image, v, v, v, p) b = InstanceNormalization(image, v, v)
        c = LRN<size = 3>(image) d = LpNormalization<p = 1, axis = 1>(x)
        e = MeanVarianceNormalization(image)"""),
    "newer_normalization": ([23], """
        a, b, c = LayerNormalization<axis = 1>(x, y, y) d = RMSNormalization(x, v)
        e = GroupNormalization<num_groups = 2>(image, v, v) f = LayerNormalization(half, halves)
        g = Attention<is_causal = 1>(image, image, image)"""),
    "oldest_resize": ([10], """
        a = Resize(image, up) b = Resize(image, down) c = Resize<mode = "linear">(image, down)"""),
    "resize": ([11, 19], """
        a = Resize(image, empty, empty, i1_4_3_9) b = Resize<mode = "linear">(image, empty, down)
        c = Resize<mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5>(image, empty, up)
        d = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
            q, empty, up)
        e = Resize<mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel">(
            image, empty, empty, i1_4_1_13)
        f = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(
            image, empty, up)"""),
    "recurrent": ([9, 14], """
        a, b, c = LSTM<hidden_size = 2, direction = "bidirectional">(
            x, W4, R4, B4, lengths, H, H, P)
        d = LSTM<hidden_size = 2, direction = "bidirectional", input_forget = 1, clip = 0.7>(
            x, W4, R4)
        e, f = GRU<hidden_size = 2, direction = "bidirectional">(x, W3, R3, B3, lengths, H)
        g = GRU<hidden_size = 2, direction = "bidirectional", linear_before_reset = 1,
                activations = ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu"],
                activation_alpha = [0.3, 0.1], activation_beta = [0.4]>(x, W3, R3, B3)
        h, i = RNN<hidden_size = 2, direction = "bidirectional">(x, W1, R1, B1)"""),
    "branches": ([13], """
        count = Size(x) is_one = Equal(count, one) is_low = Less(fill, s) far = Mul(n, n)
        a = If(is_one) <then_branch = g1 () => (r1) { r1 = Tile(x, i2_1_2) },
                        else_branch = g2 () => (r2) { r2 = Neg(x) }>
        b = If(is_low) <then_branch = g3 () => (r3) { r3 = Gather(v, far) },
                        else_branch = g4 () => (r4) { r4 = Add(y, v) }>"""),
    "quantized": ([13, 21], """
        a = QuantizeLinear(x, s, z) b = DequantizeLinear<axis = 0>(filter, scales, zeros)
        c = QLinearConv<group = 2, pads = [1, 1, 0, 1]>(q, s, z, filter, scales, zeros, t, z, bias)
        d = QLinearMatMul(rows, s, z, matrix, scales, zeros, t, z)
        e = MatMulInteger(rows, unsigned_matrix, z, offsets)
        dynamic, f, zero = DynamicQuantizeLinear(image)
        g = ConvInteger<pads = [1, 1, 0, 1]>(dynamic, unsigned_filter, zero, z)
        h = MatMulInteger(rows, matrix, zero) i = MatMulInteger(rows, unsigned_matrix, z, zero)"""),
    "microsoft": ([13], """
        a = com.microsoft.QLinearAdd(q, s, z, q, t, z, t, z)
        b = com.microsoft.QLinearMul(q, s, z, q, s, z, t, z)
        c = com.microsoft.QLinearSigmoid(q, s, z, s, z)
        d = com.microsoft.QLinearLeakyRelu<alpha = 0.1>(q, s, z, t, z)
        e = com.microsoft.QLinearGlobalAveragePool(q, t, z, s, z)
        f = com.microsoft.QLinearAveragePool<kernel_shape = [3, 3]>(q, t, z, s, z)
        g = com.microsoft.QLinearConcat<axis = 1>(t, z, q, s, z, q, t, z)
        step = Constant<value_float = 0.00390625>() none = Constant<value = uint8 {0}>()
        h = com.microsoft.QLinearSoftmax<axis = 1, opset = 13>(q, s, z, step, none)
        flat = com.microsoft.QuantizeLinear(y, s, z) i = com.microsoft.DequantizeLinear(flat, s, z)
        j = com.microsoft.QGemm<transB = 1>(flat, s, z, matrix, scales, zeros, bias, t, z)
        k = com.microsoft.QGemm<alpha = 0.5>(flat, s, z, matrix, scales, zeros)"""),
}  # fmt: skip
