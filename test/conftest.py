import numpy as np
import pytest

import netkiln
from support import DIGITS


@pytest.fixture(scope="session")
def digits():
    return netkiln.load(DIGITS)


@pytest.fixture(scope="session")
def digits_vmfb(digits, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifacts") / "digits.vmfb"
    digits.compile().save(path)
    return path


@pytest.fixture
def image():
    return np.random.default_rng(0).uniform(0, 16, (1, 1, 8, 8)).astype(np.float32)
