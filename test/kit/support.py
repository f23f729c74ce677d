"""What the tests share."""

import os
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import netkiln
from netkiln.api.model import Model
from netkiln.dialect import Program, ops
from netkiln.runtime.devices import find_gpus
from netkiln.support import is_float
from netkiln.support.dtypes import BFLOAT16

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
SEED = int(os.environ.get("NETKILN_SEED", "0"))  # others serve a longer search than CI's
PATHS = ["evaluator", "linalg", "kernels"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


EVERY_PATH = ["evaluator", "kernels", slow("linalg"), slow("vulkan")]
# An importer's test needs only the evaluator, which other tests hold the compiler to.
IMPORTER_PATHS = ["evaluator", slow("kernels")]


def runner(model, path):
    """A function from feeds to outputs, by one of the ways to run a model."""
    if path == "evaluator":
        return model.evaluate
    return partial(_run_in_place, session_for(model, path))


def session_for(model, path):
    if path == "vulkan":
        needs(find_gpus("vulkan"), "a Vulkan device")
        return netkiln.Session(model.compile("vulkan"))
    return netkiln.Session(model.compile(tuned=path == "kernels"))


def aligned(array):
    copy = netkiln.TensorSpec.of(array).empty()
    copy[...] = array
    return copy


def _run_in_place(session, feeds):
    """A session does not copy aligned inputs, so no model may write to one."""
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    copies = {name: aligned(x) for name, x in arrays.items()}
    outputs = session.run({**feeds, **copies})
    assert all(copies[name].tobytes() == x.tobytes() for name, x in arrays.items())
    return outputs


def build_model(feeds, define):
    """`define` takes a builder and a value per feed or spec, and returns outputs and updates."""
    program, spec = Program(), netkiln.TensorSpec
    specs = {name: x if isinstance(x, spec) else spec.of(x) for name, x in feeds.items()}
    with program.defining(specs) as main:
        outputs, updates = {}, []
        for value in define(main.builder, *main.inputs.values()):
            if isinstance(value.producer, ops.Update):
                updates.append(value)
            else:
                outputs[f"y{len(outputs)}"] = value
        main.finish(outputs, updates=updates)
    return Model(program, Path("built"))


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Floats must be close, and everything else equal."""
    assert list(actual) == list(expected)
    for name, want in expected.items():
        got = actual[name]
        assert (got.shape, got.dtype) == (want.shape, want.dtype), name
        if is_float(want.dtype):
            got, want = (x.astype(np.float32) if x.dtype == BFLOAT16 else x for x in (got, want))
            np.testing.assert_allclose(got, want, rtol, atol, equal_nan=True, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def edited(vmfb, old, new):
    """An artifact's bytes with a change, and the checksum to match."""
    body = vmfb.read_bytes()[:-8].replace(old, new)
    return body + b"%08x" % zlib.crc32(body.removesuffix(b"crc32="))


def needs(present, what):
    """CI installs everything, so there a missing thing is a failure."""
    if not present:
        (pytest.fail if os.environ.get("NETKILN_NO_SKIPS") else pytest.skip)(f"needs {what}")


def tool(name, *arguments, **options):
    """Runs a command of this environment."""
    command = [Path(sys.executable).with_name(name), *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)
