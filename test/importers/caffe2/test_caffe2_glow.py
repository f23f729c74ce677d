"""What Glow's loader accepts and the Caffe2 runtime does not."""

import numpy as np
import pytest

import netkiln
from caffe2_builder import Case, scaled
from caffe2_writer import add_operator
from support import IMPORTER_PATHS, assert_same, runner


def check(c, expected, path, folder):
    model = netkiln.load(c.write(folder), inputs=c.feeds)
    assert_same(runner(model, path)(c.feeds), {name: expected[name] for name in c.outputs})


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_operators(path, tmp_path):
    c, f = Case(), np.float32
    rows = f([[1, 2], [3, 4], [5, 6]])
    x = c.feed(rows)
    copies = "CopyCPUToMKL", "CopyMKLToCPU", "Identity", "ScaleGradient"
    expected = {c.expect(type, x, scale=9.0): rows for type in copies}
    bags = x, c.feed(f([1, 2, 3, 4])), c.feed([2, 0, 1, 1]), c.feed([0, 2, 2])
    expected |= {
        c.expect("Neg", x): -rows,
        c.expect("Log1p", x): np.log1p(rows),
        c.expect("Less", x, c.weight(f([3, 5]))): np.array([[1, 1], [0, 1], [0, 0]], bool),
        c.expect("ReduceProd", x, axes=[0], keepdims=0): f([15, 48]),
        c.expect("ReduceSumSquare", x): f([[91]]),
        c.expect("GivenTensorFp16Fill", shape=[2], values=[0.1, 2.0]): np.float16([0.1, 2]),
        c.expect("Embedding", x, c.feed([[2, 1]]), padIdx=1): f([[[5, 6], [0, 0]]]),
        c.expect("Embedding", x, c.feed([-1, 0])): f([[0, 0], [1, 2]]),
        c.expect("EmbeddingBag", *bags): f([[7, 10], [0, 0], [21, 28]]),
        c.expect("GatherND", x, c.feed([[2, 1], [0, 0]])): f([6, 1]),
        c.expect("GatherND", x, c.feed([[[1]]])): f([[[3, 4]]]),
        c.expect("FillExamplesWithIndicator", x, c.feed([0, 1, 7, 0, 1])): np.insert(
            rows, [0, 2], 0, 0
        ),
    }
    labels = c.feed([1, 3, 0, 2], "i"), c.feed([1, 0, 1, 1, 0, 0]), c.feed(f([1, 2, 3, 4, 5, 6]))
    names = c.expect(
        "SparseLabelSplit", *labels, results=5, num_labels=2, keep_gradient_offset_map=1
    )
    pieces = f([2, 5, 6]), f([1, 3, 4]), *map(np.int32, ([1, 3, 3], [0, 1, 1], [0, 0, 1, 2, 1, 2]))
    check(c, expected | dict(zip(names, pieces, strict=True)), path, tmp_path)


def int8_weights(c, codes, scale, zero):
    codes = np.uint8(codes)
    fill = {"shape": codes.shape, "values": codes.tobytes(), **scaled(scale, zero)}
    return add_operator(c.init, "Int8GivenTensorFill", (), f"w{len(c.init.op)}", **fill)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_int8_forms(path, tmp_path):
    c, f = Case(), np.float32
    reals = f([[[[1, 2]], [[-3, 4]]]])  # NCHW
    x = c.op("Int8Quantize", c.feed(reals), **scaled(0.5, 100))
    bias, result = c.weight(f([1, -2])), scaled(0.25, 128)

    def real(type, *inputs, **arguments):
        return c.expect("Int8Dequantize", c.op(type, *inputs, **arguments))

    mixing = int8_weights(c, np.reshape([[14, 10], [6, 18]], (2, 2, 1, 1)), 0.25, 10)  # 1 0; -1 2
    expected = {real("Int8Conv", x, mixing, bias, kernel=1, **result): f([[[[2, 3]], [[-9, 4]]]])}

    # Two signed codes of 6 and 3, whose own offsets and scales make them 2 and -1.
    grouped = int8_weights(c, np.reshape([134, 131], (2, 1, 1, 1)), 1.0, 0)
    c.weight(f([0.5, 0.25]), f"{grouped}_loaded_scales")
    c.weight(np.int32([2, 7]), f"{grouped}_loaded_offsets")
    groupwise = real(
        "Int8Conv", x, grouped, bias, kernel=1, group=2, quantize_groupwise=1, **result
    )
    expected[groupwise] = f([[[[3, 5]], [[1, -6]]]])

    matrix = int8_weights(c, [[14, 10], [6, 18]], 0.25, 10)
    products = f([[[[2, 1]], [[-2, 9]]]])
    expected[real("Int8FC", x, matrix, bias, axis=3, **result)] = products
    expected[c.expect("Int8FC", x, matrix, bias, axis=3, dequantize_output=1)] = products
    # Each row's own scale, 1 and then 2, rounds 0.4 away.
    rows = c.feed(f([[127, 0.4], [-256, 8]]))
    expected[c.expect("Int8FC", rows, matrix, bias, dequantize_output=1)] = f(
        [[128, -129], [-255, 270]]
    )

    expected[real("Int8MaxPool", x, kernels=[1, 2])] = f([[[[2]], [[4]]]])
    expected[real("Int8AveragePool", x, kernels=[1, 2], **result)] = f([[[[1.5]], [[0.5]]]])
    expected[real("Int8Relu", x, **scaled(0.25, 0))] = np.maximum(reals, 0)
    check(c, expected, path, tmp_path)


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_shapes_and_scales_from_the_nets_arguments(path, tmp_path):
    (tmp_path / "net.pbtxt").write_text("""
        op { type: "Int8FC" input: ["q", "w", "b"] output: "y"
             arg { name: "dequantize_output" i: 1 } device_option { node_name: "p0" } }
        partition_info { name: "p0" device_id: 1 }
        arg { name: "input_shape_info" tensors { name: "b" dims: 2 data_type: FLOAT } }
        arg { name: "input_qshape_info"
              qtensors { name: "q" dims: [1, 2] data_type: UINT8 scales: 0.5 biases: 10 axis: 1 }
              qtensors { name: "w" dims: [2, 2] data_type: INT8 scales: [1, 2] biases: [0, -1] } }
    """)
    feeds = {"q": np.uint8([[12, 6]]), "w": np.int8([[3, 1], [-1, 4]]), "b": np.float32([0, 0.5])}
    model = netkiln.load(tmp_path / "net.pbtxt")
    assert_same(runner(model, path)(feeds), {"y": np.float32([[1, -19.5]])})
