import numpy as np

from support import assert_same, build_model, runner


def test_several_look_ups_read_the_matrix_that_their_table_is_tied_to():
    table = np.random.default_rng(0).standard_normal((20, 8), np.float32)
    feeds = {"source": np.int32([3, 19]), "target": np.int32([0, 7])}

    def define(b, *indices):
        source, target = (b.gather(b.constant(table), each) for each in indices)
        return [b.matmul(source * target, b.constant(table.T))]

    model = build_model(feeds, define)
    assert model.mlir("optimized").count('"kiln.weight"') == 1
    expected = table[feeds["source"]] * table[feeds["target"]] @ table.T
    assert_same(runner(model, "kernels")(feeds), {"y0": expected})
