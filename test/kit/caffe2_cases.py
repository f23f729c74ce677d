"""Nets that exercise the Caffe2 operators, a family each.

test/data/caffe2 holds what the real runtime computes for them. After a change here, run
tools/record_caffe2.py again.
"""

import numpy as np

from caffe2_builder import Cases, regions, scaled
from caffe2_writer import add_operator
from netkiln.importers.caffe2.schema import NetDef

CASES = Cases()
case = CASES.add


def pads(top, left, bottom, right):
    return {"pad_t": top, "pad_l": left, "pad_b": bottom, "pad_r": right}


@case
def activations(c):
    x, positive = c.feed(c.normal(3, 7) * 3), c.positive(3, 7)
    plain = """Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid LeakyRelu Mish Negative Reciprocal
        Relu ReluN Selu Sigmoid Sign Sin Softplus Softsign Sqr Swish Tanh"""
    for type in plain.split():
        c.expect(type, x)
    for type in "Log", "Logit", "Rsqrt", "Sqrt":
        c.expect(type, positive)
    c.expect("Elu", x, alpha=0.3)
    c.expect("Selu", x, alpha=1.2, scale=1.4)
    c.expect("Gelu", x, fast_gelu=1)
    c.expect("HardSigmoid", x, alpha=0.4, beta=0.3)
    c.expect("Logit", x, eps=0.1)
    c.expect("Clip", x, max=0.5)
    c.expect("Clip", c.feed([-np.inf, np.inf], "f"))
    c.expect("Scale", x, scale=-2.5)
    c.expect("ReplaceNaN", c.feed([1, np.nan, -np.inf], "f"), value=4.0)
    c.expect("Bucketize", c.feed([-2, -1, 0, 0.5, 9], "f"), boundaries=[-1.0, 0.5])
    c.expect("HalfToFloat", c.expect("FloatToHalf", x))
    c.expect("PRelu", c.x(2, 3, 4, 5), c.w(3))
    c.expect("PRelu", c.x(2, 3, 4, 5), c.w(5), order="NHWC")
    c.expect("BatchBoxCox", c.positive(4, 3), c.weight(np.float32([0, 0.5, -1])), c.w(3))
    for to in "int32", "int64", "bool", "double", "int8":
        c.expect("Cast", x, to=to)
    integers = c.feed([-7, -3, 0, 4, 8], "int64")
    for divisor in 3, -3:
        c.expect("Mod", integers, divisor=divisor)
        c.expect("Mod", integers, divisor=divisor, sign_follow_divisor=1)


@case
def arithmetic(c):
    x, y, z = (c.x(2, 3, 4) for _ in range(3))
    for type in "Add", "Sub", "Mul", "Div":
        c.expect(type, c.x(3, 1), c.x(2, 1, 4))
        c.expect(type, x, c.w(3), broadcast=1, axis=1)
    c.expect("Add", x, c.w(3, 4), broadcast=1)
    c.expect("Add", x, c.w(1, 3, 1), broadcast=1)
    c.expect("Add", x, c.w(4), axis=1)
    c.expect("Mul", c.x(2, 3, 4, 5), c.w(5), broadcast=1, axis_str="C", order="NHWC")
    m, n = c.feed([7, -7, 7, -7, 2], "int32"), c.feed([2, 2, -2, -2, 2], "int32")
    c.expect("Div", m, n)
    truths = [c.expect(type, m, n) for type in ("EQ", "NE", "LT", "LE", "GT", "GE")]
    for type in "And", "Or", "Xor":
        c.expect(type, truths[3], truths[5])
    c.expect("Not", truths[2])
    c.expect("Where", truths[2], m, n)
    c.expect("Where", c.feed([True, False]), x, y, broadcast_on_rows=1)
    for type in "Sum", "SumRelu", "Mean", "Max", "Min":
        c.expect(type, x, y, z)
    c.expect("WeightedSum", x, c.w(1), y, c.w(1))
    for exponent in 0.0, 2.0, 5.0, -3.0, 0.5:
        c.expect("Pow", x, exponent=exponent)
    c.expect("Pow", c.positive(2, 3), c.x(3), broadcast=1)


@case
def convolution(c):
    x, last = c.x(2, 4, 9, 8), c.x(2, 9, 8, 4)
    c.expect("Conv", x, c.w(5, 4, 3, 3), c.w(5), kernel=3, pad=1)
    c.expect("Conv", x, c.w(6, 2, 3, 2), kernels=[3, 2], group=2, dilations=[2, 1], strides=[1, 2])
    c.expect("Conv", x, c.w(4, 1, 3, 3), c.w(4), kernel=3, group=4, **pads(0, 1, 2, 1))
    c.expect("Conv", x, c.w(3, 4, 3, 3), kernel=3, pad_t=1, pad_r=2, stride_h=2)  # all ignored
    c.expect("Conv", x, c.w(3, 4, 4, 3), kernel_h=4, kernel_w=3, stride=2, legacy_pad=2)
    c.expect("Conv", x, c.w(3, 4, 1, 1), kernel=1, stride=2, legacy_pad=2)
    c.expect("Conv", x, c.x(3, 4, 2, 2), c.x(3), kernel=2, legacy_pad=1)
    c.expect("ConvRelu", last, c.w(6, 3, 3, 2), c.w(6), kernel=3, group=2, order="NHWC")
    c.expect("Conv", c.x(1, 3, 11), c.w(2, 3, 4), kernels=[4], pads=[2, 1], strides=[3])
    c.expect("Conv", c.x(1, 4, 5, 3, 2), c.w(3, 2, 3, 2, 2), kernels=[2, 3, 2], order="NHWC")
    c.expect("ConvTranspose", x, c.w(4, 3, 3, 3), c.w(3), kernel=3, stride=2, pad=1, adj=1)
    c.expect("ConvTranspose", x, c.w(4, 3, 2, 2), kernel=2, stride=3, group=2, adj=2)
    c.expect(
        "ConvTranspose", last, c.w(4, 3, 4, 2), kernels=[3, 4], order="NHWC", pads=[0, 1, 2, 0]
    )
    c.expect("ConvTranspose", x, c.w(4, 1, 3, 3), kernel=3, stride=2, legacy_pad=2)


@case
def pooling(c):
    x, last = c.x(2, 3, 9, 8), c.x(2, 9, 8, 3)
    for type in "MaxPool", "AveragePool":
        c.expect(type, x, kernel=3, stride=2, pad=1)
        c.expect(type, x, kernel=2)
        c.expect(type, last, kernels=[3, 2], order="NHWC", **pads(2, 0, 1, 1))
        c.expect(type, last, global_pooling=1, order="NHWC")
        c.expect(type, x, kernel=3, stride=2, legacy_pad=2)
        for size, stride, pad in (3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 1):
            c.expect(type, x, kernel=size, stride=stride, pad=pad, legacy_pad=3)
        c.expect(type, c.x(1, 2, 7), kernel=3, stride=2, pad=1)
        c.expect(type, c.x(1, 2, 10), kernels=[3], strides=[2], pads=[1, 1])
        c.expect(type, c.x(1, 2, 4, 5, 6), kernels=[2, 3, 2], pads=[1, 0, 1, 0, 1, 1])
    c.expect("AveragePool", x, kernel=3, stride=2, pad=1, legacy_pad=3, count_include_pad=1)
    c.expect("LpPool", x, kernel=3, stride=2, pad=1, p=3.0)


@case
def normalization(c):
    for order, x in ("NCHW", c.x(2, 6, 3, 4)), ("NHWC", c.x(2, 3, 4, 6)):
        c.expect("SpatialBN", x, c.w(6), c.w(6), c.w(6), c.positive(6), is_test=1, order=order)
        c.expect("AffineChannel", x, c.w(6), c.w(6), order=order)
        c.expect("LRN", x, results=2, size=3, alpha=0.4, beta=0.75, bias=2.0, order=order)
        c.expect("InstanceNorm", x, c.w(6), c.w(6), results=3, order=order)
        c.expect("GroupNorm", x, c.w(6), c.w(6), results=3, group=2, epsilon=0.1, order=order)
    x = c.x(2, 3, 4)
    c.expect("LayerNorm", x, results=3)
    c.expect("LayerNorm", x, c.w(4), c.w(4), results=3, axis=-1, elementwise_affine=1, epsilon=0.1)
    c.expect("RMSNorm", x, c.w(4), c.w(4), results=2, axis=2, eps=0.01)
    for type in "Normalize", "NormalizeL1", "Softmax":
        c.expect(type, x)
        c.expect(type, x, axis=1)
    c.expect("Softmax", x, axis=0)


@case
def products(c):
    x = c.x(2, 3, 4)
    c.expect("FC", x, c.w(5, 12), c.w(5))
    c.expect("FC", x, c.w(1, 5, 2, 2), c.w(5), axis=2, axis_w=2)
    c.expect("FCTransposed", x, c.w(4, 7), c.w(7), axis=-1)
    packed = add_operator(c.init, "FbGemmPack", (c.w(5, 12),), "packed")
    c.expect("FbFCPacked", x, packed, c.w(5))
    c.expect("MatMul", x, c.x(5, 4), axis_a=2, trans_b=1)
    c.expect("MatMul", c.x(3, 2), c.x(3, 5), trans_a=1)
    c.expect("BatchMatMul", x, c.x(2, 3, 5), trans_a=1)
    c.expect("BatchMatMul", c.x(2, 1, 3, 4), c.x(3, 5, 4), trans_b=1, broadcast=1)
    for lhs, rhs in (x, c.x(4)), (c.x(3), x), (c.x(4), c.x(4)), (x, c.w(4, 2)), (c.w(2, 3), x):
        c.expect("BatchMatMul", lhs, rhs, broadcast=1)
    for type in "DotProduct", "CosineSimilarity":
        c.expect(type, x, c.x(2, 3, 4))
        c.expect(type, c.x(3), c.x(3))
    c.expect("BatchMatMul", c.x(1, 2, 3), c.x(3, 4))
    c.expect("ElementwiseLinear", x, c.w(12), c.w(12))


@case
def reductions(c):
    x = c.x(3, 4, 5)
    for kind in "Sum", "Mean", "Max", "Min", "L1", "L2":
        c.expect(f"Reduce{kind}", x, axes=[0, -1], keepdims=0)
        c.expect(f"Reduce{kind}", x)
    for kind in "Sum", "Mean", "Max":
        c.expect(f"ReduceFront{kind}", x, num_reduce_dim=2)
        c.expect(f"ReduceBack{kind}", x)
        c.expect(f"ReduceFront{kind}", c.x(4, 3), c.feed([1, 4, 2], "int32"))
        c.expect(f"ReduceBack{kind}", c.x(3, 4), c.feed([0, 4, 2], "int32"))
    for type in "SumElements", "SumSqrElements", "LpNorm":
        c.expect(type, x)
        c.expect(type, x, average=1)
    c.expect("ReduceSum", x, axes=[2, -1])
    c.expect("ReduceMean", c.x(0, 3), axes=[0])
    c.expect("ReduceFrontMean", c.x(0, 3))
    c.expect("TopK", c.x(2, 3), c.ints(2, dtype="int64"), results=3, k=5)
    c.expect("LpNorm", x, p=1)
    c.expect("AveragedLoss", x)
    targets = c.feed(c.random.rand(3, 4, 5), "f")
    for option in {}, {"log_D_trick": 1}, {"unjoined_lr_loss": 1}:
        c.expect("SigmoidCrossEntropyWithLogits", x, targets, **option)
    ties = c.feed(c.random.randint(0, 3, (4, 6, 2)), "f")
    c.expect("ArgMax", ties, axis=1, keepdims=0)
    c.expect("ArgMin", ties)
    c.expect("TopK", ties, results=3, k=4, axis=1)


@case
def shapes(c):
    x = c.x(2, 6, 4)
    c.expect("Reshape", x, results=2, shape=[0, -1, 3])
    c.expect("Reshape", x, c.ints(4, -1), results=2)
    for axis in 0, 2, 3:
        c.expect("Flatten", x, axis=axis)
    for type in "FlattenToVec", "MergeDim", "Shape", "Transpose", "NCHW2NHWC", "NHWC2NCHW":
        c.expect(type, x)
    for type in "Alias", "Copy", "EnsureCPUOutput", "EnsureDense":
        c.expect(type, x)
    c.expect("Dropout", x, is_test=1, ratio=0.5)
    c.expect("Squeeze", c.expect("ExpandDims", x, dims=[4, 0]), dims=[0])
    c.expect("PrependDim", c.x(6, 2), dim_size=3)
    c.expect("ResizeLike", x, c.x(8, 6))
    c.expect("Shape", x, axes=[2, 0])
    c.expect("Transpose", x, axes=[1, 2, 0])
    c.expect("Concat", x, c.x(2, 1, 4), c.w(2, 3, 4), results=2)
    c.expect("Concat", x, x, results=2, axis=-1, add_axis=1)
    c.expect("DepthConcat", c.x(1, 2, 2, 3), c.x(1, 2, 2, 1), results=2, order="NHWC")
    c.expect("Split", x, results=3)
    c.expect("Split", x, c.ints(1, 0, 3), results=3, axis=-1)
    c.expect("Split", x, results=2, axis=0, add_axis=1)
    c.expect("Slice", x, starts=[0, -4, 0], ends=[-1, -2, -1])
    c.expect("Slice", x, c.ints(0, 2), c.ints(-1, 99))
    c.expect("Tile", x, tiles=3, axis=1)
    c.expect("Expand", c.x(3, 1), c.ints(2, 1, 4, dtype="int64"))
    c.expect("Expand", c.x(2, 1), c.ints(0, 3, dtype="int64"))
    c.expect("Sub", x, x, engine="DNNLOWP")
    c.expect("ChannelShuffle", c.x(2, 6, 2, 3), group=2)
    c.expect("ChannelShuffle", c.x(2, 2, 3, 6), group=3, order="NHWC")


@case
def fills(c):
    c.expect("ConstantFill", c.x(2, 3), value=1.5, extra_shape=[2])
    c.expect("ConstantFill", c.ints(2, 3, dtype="int64"), value=7, input_as_shape=1)
    c.expect("ConstantFill", shape=[40], value=1, dtype=5)
    c.expect("GivenTensorFill", shape=[2], values=[3, 4], dtype=10)
    c.expect("GivenTensorDoubleFill", shape=[2], values=[0.1, 2.0])
    c.expect("GivenTensorInt16Fill", shape=[1, 2], values=[-3, 4])
    c.expect("Range", c.ints(5))
    c.expect("Range", c.ints(5), c.ints(0), c.ints(-2))
    c.expect("Range", *(c.weight(np.float32(n)) for n in (4, -1, -1.5)))


@case
def control(c):
    def branch(type, x):
        net = NetDef()
        add_operator(net, type, (x,), x)
        return net

    for condition in c.feed(True), c.feed(False), c.weight(np.array(True)):
        x, y = (c.expect("Copy", c.x(3)) for _ in range(2))
        c.op("If", condition, x, out=x, then_net=branch("Tanh", x), else_net=branch("Exp", x))
        c.op("If", condition, y, out=y, then_net=branch("Sigmoid", y))


@case
def images(c):
    x, last = c.x(2, 2, 5, 7), c.x(2, 5, 7, 2)
    c.expect("ResizeNearest", x, height_scale=1.7, width_scale=0.6)
    c.expect("ResizeNearest", last, c.weight(np.float32([2, 3])), order="NHWC")
    c.expect("UpsampleBilinear", x, height_scale=1.5, width_scale=2.3)
    for mode in "constant", "reflect", "edge":
        c.expect("PadImage", x, mode=mode, value=2.0, **pads(1, 3, 2, 0))
        c.expect("PadImage", last, mode=mode, pad=2, order="NHWC")
    c.expect(
        "BatchToSpace",
        c.expect("SpaceToBatch", c.x(2, 2, 4, 7), block_size=3, pad=1),
        block_size=3,
        pad=1,
    )
    mean, pixels = c.weight(np.float32([100, 110, 120])), c.random.randint(0, 256, (2, 3, 5, 4))
    c.expect(
        "PackedInt8BGRANHWCToNCHWCStylizerPreprocess", c.feed(pixels, "u1"), mean, noise_std=0.0
    )
    c.expect("BRGNCHWCToPackedInt8BGRAStylizerDeprocess", c.feed(c.normal(2, 3, 4, 5) * 99), mean)


@case
def detection(c):
    x, rois = c.x(2, 3, 10, 12), regions(c, 9)
    window = {"spatial_scale": 0.5, "pooled_h": 2, "pooled_w": 3}
    c.expect("RoIAlign", x, c.feed(rois), sampling_ratio=2, **window)
    c.expect("RoIAlign", x, c.feed(rois), sampling_ratio=0, aligned=1, **window)
    c.expect("RoIAlign", c.x(1, 10, 12, 3), c.feed(rois[:, 1:]), order="NHWC", **window)
    c.expect("RoIPool", x, c.feed(rois), is_test=1, **window)
    deltas, info = c.x(9, 8), c.feed([[20, 24, 1.5], [18, 30, 0.8]], "f")
    c.expect("BBoxTransform", c.feed(rois), deltas, info, results=2, weights=[2.0, 3.0, 0.4, 1.0])
    c.expect("BBoxTransform", c.feed(rois), deltas, info, apply_scale=0, legacy_plus_one=0)


@case
def lookups(c):
    table, indices = c.x(5, 3, 2), c.feed([[2, 0], [1, 2]], "int64")
    c.expect("Gather", table, c.feed([4, -1, -5], "int32"))
    c.expect("Gather", table, indices, axis=1)
    c.expect("Gather", c.x(2, 3, 4), indices, axis=1, match_outer=1)
    c.expect("BatchGather", table, indices, axis=2)  # which it ignores
    c.expect("BatchPermutation", table, c.feed([3, 0, 4, 1, 2], "int32"))
    c.expect("OneHot", c.feed([2, 0, 3], "int64"), c.weight(np.int64(4)))
    c.expect("BatchOneHot", indices, c.ints(2, 1), c.ints(1, 2, 0, dtype="int64"))
    copy = c.expect("Copy", table)
    c.op("ScatterAssign", copy, c.feed([3, 0, 3], "int32"), c.x(3, 3, 2), out=copy)
    ids, lengths = c.feed([4, 1, 4, 0, 7], "int64"), c.feed([3, 0, 2], "int32")
    c.expect("SparseToDense", ids, table, output_first_dim=9)
    c.expect("SparseToDense", ids, c.x(5), c.x(8, 2))
    c.expect("SparseToDenseMask", ids, table, c.w(3, 2), mask=[7, 4, 2])
    presence = {"results": 2, "return_presence_mask": 1}
    c.expect("SparseToDenseMask", ids, c.x(5), c.w(), lengths, mask=[4, 0], **presence)
    wide = c.feed([3, 0, 2], "int64")
    c.expect("BatchSparseToDense", wide, ids, c.x(5), dense_last_dim=8, default_value=-1.0)
    c.expect("BatchSparseToDense", wide, ids, c.x(5), c.x(1, 9))
    fused = c.fused_table(8, 5, np.float32)
    c.expect("GatherFused8BitRowwise", fused, ids)
    c.expect("Fused8BitRowwiseQuantizedToFloat", fused)


@case
def segments(c):
    lengths = c.feed([2, 0, 3, 1, 0], "int32")
    ids, weights = c.feed([9, 0, 3, 3, 7, 1], "int64"), c.x(6)
    for kind in "Sum", "Mean", "Max":
        c.expect(f"Lengths{kind}", c.x(6, 2, 3), lengths)
    c.expect("LengthsToRanges", lengths)
    codes = c.weight(c.random.randint(0, 256, (10, 5)).astype(np.uint8))
    tables = {
        "": [c.w(10, 4)],
        "Fused8BitRowwise": [c.fused_table(10, 19, np.float32)],
        "Fused4BitRowwise": [c.fused_table(10, 5, np.float16)],
        "8BitsRowwise": [codes, c.w(10, 2)],
    }
    for storage, (table, *scales) in tables.items():
        c.expect(f"SparseLengthsSum{storage}", table, ids, lengths, *scales)
        c.expect(f"SparseLengthsMean{storage}", table, ids, lengths, *scales)
        c.expect(f"SparseLengthsWeightedSum{storage}", table, weights, ids, lengths, *scales)
    c.expect("SparseLengthsSum", c.op("FloatToHalf", c.w(10, 8)), ids, lengths)


@case
def value_dependent_lengths(c):
    ranges = c.feed([[[4, 2], [0, 0]], [[0, 0], [9, 0]], [[1, 3], [2, 1]]], "int32")
    ids, lengths = c.expect("GatherRanges", c.feed([9, 0, 3, 3, 7, 1], "int64"), ranges, results=2)
    offsets = c.expect("LengthsRangeFill", lengths)
    weights = c.expect("Sigmoid", c.expect("Gather", c.w(4), offsets))
    c.expect("SparseLengthsWeightedSum", c.w(10, 3), weights, ids, lengths)
    c.expect("LengthsMean", c.expect("Gather", c.w(10, 2), ids), lengths)
    c.expect("SparseToDense", ids, weights, output_first_dim=10)
    c.expect("Pow", weights, exponent=2.0)
    c.expect("LengthsRangeFill", c.ints(2, 0, 3))


@case
def int8_products(c):
    for engine in "", "DNNLOWP":
        x, common = c.codes(2, 7, 8, 8), {"order": "NHWC", "engine": engine}
        # Without VNNI, DNNLOWP adds pairs of products in 16 bits, so its weights must be small.
        small = {"low": 64, "high": 192, "zero": 125} if engine else {}

        def operands(*shape, x=x, small=small, outputs=None):
            return x, c.int8_weight(*shape, **small), c.int8_bias(outputs or shape[0])

        c.expect("Int8Conv", *operands(16, 1, 1, 8), kernel=1, **scaled(0.05, 128, **common))
        rectified = c.expect(
            "Int8ConvRelu", *operands(5, 3, 3, 8), kernel=3, pad=1, **scaled(0.2, 90, **common)
        )
        c.expect("Int8Dequantize", rectified)
        c.expect(
            "Int8Conv",
            *operands(8, 3, 3, 1),
            kernel=3,
            pad=1,
            stride=2,
            group=8,
            **scaled(0.04, 100, **common),
        )
        c.expect(
            "Int8Conv",
            *operands(6, 2, 2, 4),
            kernel=2,
            dilation=2,
            group=2,
            **scaled(0.07, 131, **common),
        )
        c.expect("Int8FC", *operands(9, 448), **scaled(0.3, 127, **common))
    c.expect("Int8FC", *operands(9, 8), axis=3, **scaled(0.05, 127, **common))
    c.expect("Int8FC", *operands(9, 448), dequantize_output=1, **common)
    c.expect("Int8FC", x, c.int8_weight(9, 448, **small), c.w(9), dequantize_output=1, **common)
    c.expect(
        "Int8Dequantize", c.expect("Int8FCRelu", *operands(9, 448), **scaled(0.3, 40, **common))
    )
    c.expect(
        "Int8Conv",
        x,
        c.int8_weight(4, 1, 1, 8, **small),
        c.w(4),
        kernel=1,
        **scaled(0.05, 128, **common),
    )
    for size, stride in (3, 2), (2, 2):
        window = {"kernel": size, "stride": stride, "pad": size - 2, **common}
        c.expect(
            "Int8ConvTranspose",
            *operands(8, size, size, 3, outputs=3),
            **scaled(0.06, 120, **window),
        )


@case
def int8_functions(c):
    halves = c.feed(np.arange(-300, 300) * 0.05, np.float32)
    for engine in "", "DNNLOWP":
        for x in halves, c.feed(c.normal(400) * 5):
            codes = c.expect("Int8Quantize", x, **scaled(0.1, 121, engine=engine))
            c.expect("Int8Dequantize", codes, engine=engine)
    x, y, same = c.codes(2, 6, 7, 6), c.codes(2, 6, 7, 6, scale=0.013, zero=77), scaled(0.02, 120)
    for type in "Int8Add", "Int8AddRelu", "Int8Sum", "Int8SumRelu":
        c.expect(type, x, y, **scaled(0.026, 101))
    c.expect("Int8Relu", x, **same)
    c.expect("Int8LeakyRelu", x, alpha=0.3, **scaled(0.011, 60))
    c.expect("Int8Sigmoid", x, **scaled(1 / 256, 0))
    c.expect("Int8Softmax", c.codes(20, 9), **scaled(1 / 256, 0))
    c.expect("Int8Softmax", c.codes(2, 3, 4), **scaled(1 / 256, 0))
    window = {"kernel": 3, "stride": 2, "pad": 1, "order": "NHWC"}
    for type in "Int8MaxPool", "Int8MaxPoolRelu":
        c.expect(type, x, **same, **window)
    for type in "Int8AveragePool", "Int8AveragePoolRelu":
        c.expect(type, x, **scaled(0.011, 110), **window)
    c.expect("Int8AveragePool", x, kernel=2, order="NHWC", **same)
    c.expect("Int8AveragePool", x, global_pooling=1, order="NHWC", **scaled(0.003, 100))
    c.expect("Int8Concat", x, c.codes(2, 6, 7, 1), order="NHWC", **same)
    c.expect("Int8Concat", x, x, axis=1, **same)
    c.expect("Int8Concat", x, x, **same)
    c.expect("Int8ChannelShuffle", x, group=2, kernel=1, order="NHWC", **same)
    c.expect("Int8Reshape", x, results=2, shape=[0, -1, 3], **same)
    c.expect("Int8Flatten", x, axis=2, **same)
    c.expect("Int8Slice", x, starts=[0, 1, 0, 0], ends=[-1, -3, -1, -1], **same)
    c.expect("Int8Slice", x, dim=2, start_idx=1, end_idx=3, **same)
    c.expect("Int8ResizeNearest", x, output_size=[13, 21], **same)
    c.expect("Int8Concat", x, x, axis=1, add_axis=1, **same)
    c.expect("Int8Transpose", x, axes=[0, 3, 1, 2], **same)
    c.expect("Int8ResizeNearest", x, height_scale=2.0, width_scale=1.5, **same)
    bins = {"spatial_scale": 0.5, "pooled_h": 2, "pooled_w": 3}
    for ratio in 0, 2:
        c.expect(
            "Int8RoIAlign",
            c.codes(2, 10, 12, 3),
            c.feed(regions(c, 9)),
            sampling_ratio=ratio,
            **scaled(0.017, 115, **bins),
        )


@case
def int8_server_functions(c):
    x, y = c.codes(2, 6, 8, 6), c.codes(2, 6, 8, 6, scale=0.013, zero=77)
    window = {"kernel": 3, "stride": 2, "pad": 1, "order": "NHWC"}
    for type, inputs, arguments in [
        ("Int8Add", (x, y), scaled(0.026, 101)),
        ("Int8Sum", (x, y), scaled(0.026, 101)),
        ("Int8SumRelu", (x, y), scaled(0.026, 30)),
        ("Int8Relu", (x,), {}),
        ("Int8MaxPool", (x,), window),
        ("Int8AveragePool", (x,), scaled(0.011, 110, **window)),
        ("Int8ChannelShuffle", (x,), {"group": 2, "order": "NHWC"}),
        ("Int8Concat", (x, y), scaled(0.017, 99, order="NHWC")),
    ]:
        c.expect("Int8Dequantize", c.expect(type, *inputs, engine="DNNLOWP", **arguments))
