"""Evaluated or compiled, a graph gives what the Khronos executor or tract gives."""

import pytest
import tract

import netkiln
from nnef_cases import STANDARD_CASES, TRACT_CASES, feeds_for
from nnef_models import OPERATORS, TRACT, numbered, write_model
from support import IMPORTER_PATHS, assert_same, runner

# What the Khronos executor runs only as its definition in other operations.
COMPOUNDS = """
    sqr rsqr rsqrt log2 min max clamp prelu leaky_relu softabs separable_conv separable_deconv
    rms_pool nearest_downsample area_downsample nearest_upsample moments linear add_n copy_n
    local_response_normalization local_mean_normalization local_variance_normalization
    local_contrast_normalization l1_normalization l2_normalization batch_normalization
    linear_quantize min_max_linear_quantize zero_point_linear_quantize logarithmic_quantize
"""


def check(folder, path, feeds, expected):
    model = netkiln.load(folder)
    assert_same(runner(model, path)(feeds), dict(zip(model.outputs, expected, strict=True)))


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("family", STANDARD_CASES)
def test_matches_the_khronos_executor(family, path, tmp_path):
    nnef = pytest.importorskip("nnef")
    feeds = feeds_for(statements := numbered(STANDARD_CASES[family]))
    write_model(tmp_path, statements, feeds, preamble=OPERATORS)
    with nnef.Session(str(tmp_path), lowered=COMPOUNDS.split()) as session:
        check(tmp_path, path, feeds, session(*feeds.values()))


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("family", TRACT_CASES)
def test_matches_tract(family, path, tmp_path):
    feeds = feeds_for(statements := numbered(TRACT_CASES[family]))
    write_model(tmp_path, statements, feeds, preamble=TRACT)
    runnable = tract.nnef().with_tract_transformers().load(tmp_path).into_runnable()
    check(tmp_path, path, feeds, [y.to_numpy() for y in runnable.run(list(feeds.values()))])
