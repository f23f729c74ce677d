import numpy as np
import pytest

from support import assert_same, build_model, runner


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_several_look_ups_read_the_matrix_that_their_table_is_tied_to(dtype):
    table = np.random.default_rng(0).standard_normal((20, 8)).astype(dtype).astype("f")
    feeds = {"source": np.int32([3, 19]), "target": np.int32([0, 7])}

    def define(b, *indices):
        source, target = (b.cast(b.gather(b.constant(table, dtype), x), "f") for x in indices)
        return [b.matmul(source * target, b.constant(table.T))]

    model = build_model(feeds, define)
    assert model.mlir("optimized").count('"kiln.weight"') == 1
    expected = table[feeds["source"]] * table[feeds["target"]] @ table.T
    assert_same(runner(model, "kernels")(feeds), {"y0": expected})
