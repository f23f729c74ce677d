"""Quantized modules in archives, against PyTorch."""

import warnings
import zipfile

import numpy as np
import pytest

import netkiln
from live_torch import import_torch, traced
from onnx_models import normal
from support import assert_same, runner, slow

IMAGES = normal(2, 4, 9, 8)


@pytest.fixture
def torch():
    with warnings.catch_warnings(action="ignore"):
        (module := import_torch()).manual_seed(0)
        yield module


def assert_same_codes(actual, expected):
    """A product that falls within rounding of a tie may go to either side."""
    assert list(actual) == list(expected)
    for name, codes in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (codes.shape, codes.dtype), name
        errors = np.abs(actual[name].astype(int) - codes)
        assert errors.max() <= 1 and errors.mean() < 0.005, name


def layers_side_by_side(torch, per_channel):
    nn, ao = torch.nn, torch.ao.quantization
    fused = torch.ao.nn.intrinsic

    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.quantize = ao.QuantStub()
            self.rows = nn.ModuleList([
                nn.Conv1d(4, 6, 3, 2, 1), fused.ConvReLU1d(nn.Conv1d(4, 4, 2, groups=2), nn.ReLU()),
                nn.Linear(72, 5), fused.LinearReLU(nn.Linear(72, 3, bias=False), nn.ReLU()),
            ])  # fmt: skip
            self.images = nn.ModuleList([
                nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), bias=False),
                fused.ConvReLU2d(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.ReLU()),
                nn.Conv2d(4, 3, 3, padding=1, padding_mode="reflect"),
                *([] if per_channel else [nn.ConvTranspose2d(4, 6, 3, 2, 1, 1)]),
                nn.BatchNorm2d(4), nn.Hardswish(), nn.ELU(0.5), nn.LeakyReLU(0.13),
                nn.LayerNorm(8), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True),
            ][: 3 if per_channel else None])  # fmt: skip
            self.volume = nn.Conv3d(4, 2, 2)

        def forward(self, x):
            x = self.quantize(x)
            results = [self.volume(x.reshape(2, 4, 3, 3, 8)).int_repr()]
            results += [layer(x.flatten(2)).int_repr() for layer in self.rows]
            return results + [layer(x).int_repr() for layer in self.images]

    module = Layers().eval()
    weight = ao.default_per_channel_weight_observer if per_channel else ao.default_weight_observer
    module.qconfig = ao.QConfig(ao.default_observer, weight)
    ao.prepare(module, inplace=True)
    x = module.quantize(torch.from_numpy(IMAGES))
    module.volume(x.reshape(2, 4, 3, 3, 8))
    for layers, operand in (module.rows, x.flatten(2)), (module.images, x):
        for layer in layers:
            layer(operand)
    return ao.convert(module)


@pytest.mark.parametrize(
    ("per_channel", "is_frozen", "path"),
    [(False, False, "evaluator"), slow(True, True, "evaluator"), slow(True, False, "kernels")],
)
def test_layers(torch, per_channel, is_frozen, path, tmp_path):
    module = layers_side_by_side(torch, per_channel)
    model, feeds, expected = traced(module, tmp_path, IMAGES, is_frozen=is_frozen)
    assert model.mlir().count('"kiln.quantized_conv"') == 6
    assert_same_codes(runner(model, path)(feeds), expected)


@pytest.mark.slow
def test_scripted_layers_with_a_symbolic_height(torch, tmp_path):
    ao, nn = torch.ao.quantization, torch.nn
    layers = nn.Conv2d(4, 6, 3), nn.ReLU6(), nn.MaxPool2d(2), nn.Linear(3, 5)
    module = nn.Sequential(ao.QuantStub(), *layers, ao.DeQuantStub()).eval()
    module.qconfig = ao.get_default_qconfig()
    ao.prepare(module, inplace=True)(x := torch.from_numpy(IMAGES))
    torch.jit.script(module := ao.convert(module)).save(tmp_path / "model.pt")
    model = netkiln.load(tmp_path / "model.pt", inputs={"input": ("batch", 4, "height", 8)})
    assert_same(runner(model, "kernels")({"input": IMAGES}), {"output": module(x).numpy()})


@pytest.mark.parametrize("dtype", ["quint8", slow("qint8")])
def test_functions(torch, dtype, tmp_path):
    f, q = torch.nn.functional, torch.ops.quantized

    def functions(first, second):
        x = torch.quantize_per_tensor(first, 0.031, 61, getattr(torch, dtype))
        x = x.contiguous(memory_format=torch.channels_last)  # as a convolution leaves it
        y = torch.quantize_per_tensor(second, 0.047, 20, x.dtype)
        results = (
            *(f.max_pool2d(x, 3, 2, 1), f.avg_pool2d(x, 2), f.avg_pool2d(x, 3, 1, 1)),
            *(f.adaptive_avg_pool2d(x, 1), f.adaptive_avg_pool2d(x, (3, 2)), x.mean((2, 3))),
            *(f.interpolate(x, scale_factor=2), f.interpolate(x, (18, 32), mode="bilinear")),
            *(f.pad(x, (1, 2), value=0.5), f.pad(x, (1, 0, 2, 1), "reflect"), x.flip(1)),
            *(f.relu6(x), f.hardtanh(x), x.clamp(min=-0.3), f.leaky_relu(x, 0.13), f.gelu(x)),
            *(x.sigmoid(), x.tanh(), f.hardsigmoid(x), q.threshold(x, 0.2, -1.0)),
            *(q.add_relu(x, y, 0.0613, 9), q.mul(x, y, 0.0517, 70), torch.cat([x, y], 1)),
            *(q.cat([x, y], 2, 0.0571, 33), q.softmax(x, 3, 0.01, 3), q.celu(x, 0.0213, 40, 2.0)),
            *(q.add_scalar(x, number) for number in (0.4, 9.0, -9.0)),
            *(q.mul_scalar(x, number) for number in (0.4, 0.0, -2.0)),
            q.matmul(x, y.transpose(2, 3), 0.2171, 50),
        )
        return [part for z in results for part in (z.int_repr(), z.dequantize().abs().max())]

    model, feeds, expected = traced(functions, tmp_path, IMAGES, IMAGES[::-1] * 2)
    actual = model.evaluate(feeds)
    for check, names in (assert_same_codes, [*expected][::2]), (assert_same, [*expected][1::2]):
        check(*({name: results[name] for name in names} for results in (actual, expected)))


@pytest.mark.parametrize("path", ["evaluator", slow("kernels")])
def test_dynamic_layers(torch, path, tmp_path):
    ao, nn = torch.ao.quantization, torch.nn

    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.bytes, self.channels, self.halves = (nn.Linear(8, 5) for _ in range(3))
            self.table = nn.Embedding(7, 8)

        def forward(self, x, ids):
            return self.bytes(x), self.channels(x), self.halves(x), self.table(ids)

    settings = {
        "bytes": ao.default_dynamic_qconfig,
        "channels": ao.per_channel_dynamic_qconfig,
        "halves": ao.float16_dynamic_qconfig,
        "table": ao.float_qparams_weight_only_qconfig,
    }
    module, ids = ao.quantize_dynamic(Layers(), settings), np.array([[6, 0], [2, 2]])
    model, feeds, _ = traced(module, tmp_path, IMAGES, ids)
    run = runner(model, path)
    for x in IMAGES, np.abs(IMAGES), -np.abs(IMAGES), IMAGES * 1e-3, IMAGES * 0:
        expected = (y.numpy(force=True) for y in module(*map(torch.from_numpy, (x, ids))))
        actual = run(dict(zip(feeds, (x, ids), strict=True)))
        assert_same(actual, dict(zip(actual, expected, strict=True)), atol=1e-6)


def test_a_tie_goes_to_the_even_code(torch, tmp_path):
    def codes(x):
        return torch.quantize_per_tensor(x, 0.5, 3, torch.quint8).int_repr()

    model, feeds, expected = traced(codes, tmp_path, np.arange(100, dtype="f") / 4)
    assert_same(model.evaluate(feeds), expected)


def test_fake_quantization_by_channel(torch, tmp_path):
    def rounded(x, scales):
        zeros = torch.tensor([0, 3, -2, 1], dtype=torch.int32)
        return [
            torch.fake_quantize_per_channel_affine(x, scales, each, 1, -8, 7)
            for each in (zeros, zeros + 0.3)
        ]

    model, feeds, expected = traced(rounded, tmp_path, IMAGES, np.float32([0.1, 0.2, 0.3, 0.4]))
    assert_same(model.evaluate(feeds), expected)


def test_a_convolutions_own_code_does_not_run(torch, tmp_path):
    q = torch.ao.nn.quantized
    module = torch.nn.Sequential(
        q.Quantize(0.1, 60, torch.quint8), q.Conv2d(4, 2, 1), q.DeQuantize()
    )
    _, feeds, expected = traced(module, tmp_path, IMAGES)
    saving = f'    torch.save(torch.zeros([1]), "{tmp_path / "trace"}")\n    return None'.encode()
    with (
        zipfile.ZipFile(tmp_path / "model.pt") as plain,
        zipfile.ZipFile(path := tmp_path / "edited.pt", "w") as edited,
    ):
        for name in plain.namelist():
            member = plain.read(name)
            is_source = b"def __setstate__" in member
            edited.writestr(
                name, member.replace(b"    return None", saving) if is_source else member
            )
    assert_same(netkiln.load(path, inputs=feeds).evaluate(feeds), expected)
    assert not (tmp_path / "trace").exists()
    torch.jit.load(path)
    assert (tmp_path / "trace").exists()
