"""Bad indices and lengths are errors, tables stay packed, and lengths follow the values."""

import numpy as np
import pytest

import netkiln
from caffe2_builder import Case
from caffe2_writer import add_operator
from netkiln.importers.caffe2.schema import NetDef
from support import runner


@pytest.mark.parametrize("path", ["evaluator", "kernels"])
def test_what_is_out_of_range_fails_only_that_run(path, tmp_path):
    c = Case()
    ids, lengths = c.feed([0, 9, 3], "int64"), c.feed([1, 2], "int32")
    c.expect("SparseLengthsSumFused8BitRowwise", c.fused_table(10, 4, np.float32), ids, lengths)
    ranges, places = c.feed([[[0, 2], [3, 1]]], "int32"), c.feed([1, 0], "int32")
    c.expect("GatherRanges", c.x(4), ranges, results=2)
    c.expect("SparseToDense", places, c.x(2), output_first_dim=2)
    rois = c.feed([[0, 0, 0, 3, 3]], "f")
    c.expect("RoIAlign", c.x(1, 1, 4, 4), rois)
    run = runner(netkiln.load(c.write(tmp_path), inputs=c.feeds), path)
    good = run(c.feeds)
    for name, values, message in [
        (ids, [0, 10, 3], f"an index in '{ids}' is out of range for 10 rows"),
        (ids, [-1, 0, 0], "an index"),
        (ids, [2**32, 0, 2**63 - 1], "an index"),
        (lengths, [1, 1], "do not add up to the 3 rows"),
        (lengths, [4, -1], f"a length in '{lengths}'"),
        (lengths, [2**31 - 1, 2**31 - 1], "a length"),
        (ranges, [[[3, 2], [0, 0]]], "a range .* is outside"),
        (places, [0, 2], f"an index in '{places}'"),
        (rois, [[1, 0, 0, 3, 3]], "a region's image is out of range"),
        (rois, [[0, 0, 0, 1e30, np.nan]], "many times larger"),
    ]:
        with pytest.raises(netkiln.NetkilnError, match=message):
            run(c.feeds | {name: np.array(values, c.feeds[name].dtype)})
    np.testing.assert_equal(run(c.feeds), good)


@pytest.mark.parametrize("path", ["evaluator", "kernels"])
def test_the_branch_not_taken_cannot_fail(path, tmp_path):
    c, branch = Case(), NetDef()
    condition, index, y = c.feed(True), c.feed([5]), c.expect("Copy", c.ints(7))
    add_operator(branch, "Gather", (c.ints(1, 2), index), y)
    c.op("If", condition, out=y, then_net=branch)
    run = runner(netkiln.load(c.write(tmp_path), inputs=c.feeds), path)
    assert run(c.feeds | {condition: np.array(False)})[y].tolist() == [7]
    with pytest.raises(netkiln.NetkilnError, match="out of range"):
        run(c.feeds)


@pytest.mark.parametrize("path", ["evaluator", "kernels"])
def test_an_output_has_its_length_on_each_run(path, tmp_path):
    c = Case()
    lengths = c.feed([0, 0, 0], "int32")
    y = c.expect("LengthsRangeFill", lengths)
    model = netkiln.load(c.write(tmp_path), inputs=c.feeds)
    run = runner(model, path)
    for given, expected in ([0, 0, 0], []), ([2, 0, 1], [0, 1, 0]), ([0, 6, 0], list(range(6))):
        assert run({lengths: np.int32(given)})[y].tolist() == expected


@pytest.mark.parametrize(("bits", "dtype"), [(8, np.float32), (4, np.float16)])
def test_a_table_stays_packed_in_the_artifact(bits, dtype, tmp_path):
    c, rows = Case(), 50_000
    table = c.fused_table(rows, 4 * bits, dtype)
    c.expect(f"SparseLengthsSumFused{bits}BitRowwise", table, c.feed([1, 2]), c.feed([2], "int32"))
    netkiln.load(c.write(tmp_path), inputs=c.feeds).compile().save(tmp_path / "net.vmfb")
    packed = rows * (4 * bits + 2 * np.dtype(dtype).itemsize)
    assert packed < (tmp_path / "net.vmfb").stat().st_size < packed + 100_000
