"""Code that gave wrong numbers on an NVIDIA GPU. Without one, only its PTX can be checked."""

import re

import numpy as np
import pytest

import netkiln
from netkiln import TensorSpec
from netkiln.dialect import ops
from netkiln.pipelines.iree import compiler
from netkiln.runtime.devices import find_gpus
from netkiln.support import minimum
from onnx_models import normal
from ptx_report import kernels_of
from support import assert_same, build_model, slow


def kernels_for(model, feeds):
    artifact = model.compile("cuda")
    if find_gpus("cuda"):
        assert_same(netkiln.Session(artifact).run(feeds), model.evaluate(feeds))
    return kernels_of(artifact._vmfb).values()


def quantized(b, x):
    return b.emit(ops.Quantize(x, b.constant(0.01, "f"), b.constant(0, np.uint8)))


LOW_BITS = {
    "codes": quantized,
    "epilogue": lambda b, x: quantized(b, b.matmul(x, b.constant(normal(7, 7)))),
    "bit cast": lambda b, x: b.cast(b.bitcast(x + 1, np.int32), np.int16),
}


@pytest.mark.parametrize("name", ["codes", slow("epilogue"), slow("bit cast")])
def test_no_narrow_store_reads_a_register_that_a_float_instruction_wrote(name):
    feeds = {"x": normal(5, 7)}
    ptx = "".join(kernels_for(build_model(feeds, lambda b, x: [LOW_BITS[name](b, x)]), feeds))
    stored = re.findall(r"st\.global\.b(?:8|16)\s+\[.*\], (%\w+);", ptx)
    assert stored and not {*stored} & {*re.findall(r"\.f32\s+(%\w+),", ptx)}


def test_a_size_with_negative_terms_gets_no_false_divisor(monkeypatch):
    spec, assumed, keep = TensorSpec((2, "n", 3)), [], compiler.keep_true_divisors

    def spy(module):
        keep(module)
        assumed.extend(map(int, re.findall(r"udiv = (\d+)", str(module))))

    def define(b, x):
        n = spec.shape[1]
        yield b.take(x, 1, (minimum(n, 1), -((minimum(n, 1) - n) // 2), 2))
        yield b.tanh(b.take(b.reshape(x, (2, 3 * n)), 1, (0, 3 * n - 1, 1)))

    monkeypatch.setattr(compiler, "keep_true_divisors", spy)
    kernels = kernels_for(build_model({"x": spec}, define), {"x": normal(2, 7, 3)})
    assert all("st.global" in ptx for ptx in kernels)
    assert assumed and all(n.bit_count() <= 1 for n in assumed)
