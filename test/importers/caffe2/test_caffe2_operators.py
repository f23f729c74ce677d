"""Evaluated or compiled, a net gives what the Caffe2 runtime gave. Int8 codes match exactly."""

import numpy as np
import pytest

import caffe2_cases
import caffe2_flow_cases
import netkiln
from support import IMPORTER_PATHS, ROOT, assert_same, runner

CASES = caffe2_cases.CASES | caffe2_flow_cases.CASES


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize("family", CASES)
def test_matches_the_caffe2_runtime(family, path, tmp_path):
    case = CASES[family]()
    model = netkiln.load(case.write(tmp_path), inputs=case.feeds)
    with np.load(ROOT / f"test/data/caffe2/{family}.npz") as recorded:
        assert_same(runner(model, path)(case.feeds), dict(recorded))
