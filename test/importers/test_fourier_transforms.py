"""Fourier transforms and complex numbers, against NumPy, ONNX Runtime and PyTorch."""

import numpy as np
import onnx
import pytest

import netkiln
from live_torch import import_torch, traced
from netkiln import NetkilnError
from netkiln.importers.compositions import fourier
from netkiln.importers.compositions.complex_numbers import Complex
from onnx_models import model_of, normal, run_onnxruntime
from support import IMPORTER_PATHS, assert_same, build_model, runner, slow


def as_complex(pairs):
    return pairs[..., 0].astype(float) + 1j * pairs[..., 1]


def as_pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


# One product, two stages, three, a prime stage, and Bluestein's, alone and as a stage.
LENGTHS = 1, 7, 512, 1000, 9000, 3 * 257, 1009, 2 * 521


@pytest.mark.parametrize(
    ("length", "path"),
    [
        *((length, "evaluator") for length in LENGTHS),
        slow(1000, "kernels"),
    ],
)
def test_transforms_are_accurate_to_rounding(length, path):
    def define(b, x):
        z, short = Complex.from_pairs(b, x), b.slice(x, 1, 0, length // 3 + 1)
        return [
            fourier.dft(b, z, length, inverse=True).as_pairs(),
            fourier.dft(b, Complex.from_pairs(b, short), length).as_pairs(),
            fourier.dft(b, Complex(z.real), length, onesided=True).as_pairs(),
            Complex(fourier.real_dft(b, z, length, inverse=True)).as_pairs(),
        ]

    z = as_complex(x := normal(3, length, 2))
    expected = (
        np.fft.ifft(z, norm="forward"),
        np.fft.fft(z[:, : length // 3 + 1], length),
        np.fft.rfft(z.real),
        np.fft.irfft(z, length, norm="forward"),
    )
    actual = runner(build_model({"x": x}, define), path)({"x": x})
    for pairs, exact in zip(actual.values(), expected, strict=True):
        assert np.linalg.norm(as_complex(pairs) - exact) < 5e-7 * np.linalg.norm(exact)


@pytest.mark.parametrize("length", [2**16, 65537])
def test_a_long_transform_takes_n_log_n(length, tmp_path):
    proto, _ = model_of(20, "y = DFT(x)", {"x": np.empty((1, length, 2), "f")})
    onnx.save(proto, tmp_path / "model.onnx")
    assert netkiln.inspect(tmp_path / "model.onnx").multiply_adds < 500 * length * np.log2(length)


FEEDS = {"real": normal(2, 24, 1), "pairs": normal(2, 6, 5, 2), "wave": normal(2, 24, 2)}
STORED = {f"n{n}": np.int64(n) for n in (0, 3, 4, 8, 9, 256, 8000)}
STORED |= {"window": normal(8), "low": np.float32(20), "high": np.float32(3800)}
ONNX = [
    (17, "a = DFT(pairs) b = DFT<axis = 2, inverse = 1>(pairs, n8)"),
    (17, "a = DFT<onesided = 1>(real, n9)"),
    (20, "a = DFT(pairs) b = DFT(pairs, n3, n0) c = DFT<inverse = 1>(real)"),
    (20, "a = DFT<inverse = 1, onesided = 1>(pairs) b = DFT<inverse = 1, onesided = 1>(pairs, n9)"),
    (17, "a = STFT(real, n3, window) b = STFT<onesided = 0>(real, n4, , n9)"),
    (17, "a = STFT<onesided = 0>(wave, n3, , n8)"),
    (17, "a = HannWindow(n8) b = HammingWindow<periodic = 0>(n9) c = BlackmanWindow(n9)"),
    (17, "a = MelWeightMatrix(n9, n256, n8000, low, high)"),
    (17, "a = MelWeightMatrix(n9, n8, n8000, low, high)"),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "text"), ONNX)
def test_onnx(opset, text, tmp_path):
    proto, feeds = model_of(opset, text, FEEDS, STORED)
    onnx.save(proto, tmp_path / "model.onnx")
    actual = netkiln.load(tmp_path / "model.onnx").evaluate(feeds)
    assert_same(actual, run_onnxruntime(proto, feeds))


def test_tract(tmp_path):
    (tmp_path / "graph.nnef").write_text(
        """version 1.0; extension tract_registry tract_core;
        graph g(x, w) -> (a, b, c) {
            x = external(shape = [9, 3, 2]); w = external(shape = [3]);
            a = tract_core_fft(x, axis = 0, inverse = true);
            b = tract_core_stft(x, axis = 0, frame = 6, stride = 2, window = w);
            c = tract_core_stft(x, axis = 1, frame = 2, stride = 1);
        }"""
    )
    z, w = as_complex(x := normal(9, 3, 2)), normal(3)
    expected = {
        "a": np.fft.ifft(z, axis=0, norm="forward"),
        "b": np.fft.fft([z[at : at + 6] * np.pad(w, (1, 2))[:, None] for at in (0, 2)], axis=1),
        "c": np.fft.fft(np.stack([z[:, :2], z[:, 1:]], 1)),
    }
    actual = netkiln.load(tmp_path).evaluate({"x": x, "w": w})
    assert_same(actual, {name: as_pairs(y) for name, y in expected.items()})


def check_torch(function, folder, *arrays):
    torch = import_torch()

    def on_pairs(*inputs):
        results = (y.resolve_conj() for y in function(torch, *inputs))
        return tuple(torch.view_as_real(y) if y.is_complex() else y for y in results)

    model, feeds, expected = traced(on_pairs, folder, *arrays)
    assert_same(model.evaluate(feeds), expected)


def test_torch_transforms(tmp_path):
    def transforms(torch, x, y):
        z, f = torch.complex(x, y), torch.fft
        for kind, operand in {
            "fft": z,
            "ifft": x,
            "rfft": x,
            "irfft": z,
            "hfft": z,
            "ihfft": x,
        }.items():
            yield getattr(f, kind)(operand)
            yield getattr(f, kind)(operand, 7, 1, "forward")
            yield getattr(f, kind + "2")(operand, norm="ortho")
            yield getattr(f, kind + "n")(operand, (3, -1), (2, 0))
        yield from (f.fftn(z), f.irfftn(z, (3, 9)), f.fftshift(z), f.ifftshift(x, [2]))
        yield from (f.fftfreq(5, 0.5), f.rfftfreq(6))

    check_torch(transforms, tmp_path, *normal(2, 3, 4, 5))


def test_torch_short_time_transforms(tmp_path):
    def transforms(torch, x, w):
        z, hann = torch.complex(x, x.flip(0)), torch.hann_window(12)
        yield torch.stft(x, 16, return_complex=False)
        yield torch.stft(x[0], 15, 4, 12, w, False, normalized=True, return_complex=True)
        yield torch.stft(x, 16, 5, 12, w, False, return_complex=True, align_to_window=True)
        yield torch.stft(x, 16, 5, 9, pad_mode="constant", onesided=False, return_complex=True)
        yield (both := torch.stft(z, 12, 5, window=hann, return_complex=True)) * 1
        yield torch.istft(both, 12, 5, window=hann, return_complex=True)
        yield torch.istft(both, 12, 4, window=hann, normalized=True, length=70)
        yield torch.istft(both[0, :8], 15, 3, 12, hann, length=20)
        yield torch.istft(both[:, :7], 12, center=False)
        for kind in "hann", "hamming", "blackman", "bartlett", "kaiser":
            window = getattr(torch, f"{kind}_window")
            yield from (window(6), window(7, False, dtype=torch.float64), window(1))
        yield from (torch.hamming_window(5, True, 0.6, 0.3), torch.kaiser_window(5, True, 3.0))

    check_torch(transforms, tmp_path, normal(2, 50), normal(12))


def test_torch_complex_arithmetic(tmp_path):
    def arithmetic(torch, pairs, x):
        z, w = torch.view_as_complex(pairs), torch.polar(x.abs(), x)
        yield from (z.abs(), (z * 1e30).abs(), (z * 0).abs(), z.angle(), z.real, z.imag, z.conj())
        yield from (z * w, x * z, z + x, 2 - z, z.sub(w, alpha=3), z / w, x / z, z / 2, -z)
        yield from (torch.exp(1j * x), x * (x.cos() + 1j * x.sin()), z @ w.mT, z.sum(0), z.mean())
        yield from (z[:, 1::2].permute(1, 0).reshape(-1), torch.cat([z, x]), *z.chunk(2, 1))
        yield from (torch.where(x > 0, z, w), torch.einsum("ij,kj->ik", z, w), x.to(torch.cfloat))
        yield torch.nn.functional.pad(z, (1, 2), value=3)
        for target in torch.zeros_like(z), torch.ones(3, 4, dtype=torch.cfloat):
            target[1:] = w[:2]
            target[:, 2] *= z[:, 0]
            target.imag.add_(1)
            yield target

    check_torch(arithmetic, tmp_path, normal(3, 4, 2), normal(3, 4))


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_a_mask_on_a_signal_of_any_length(path, tmp_path):
    torch = import_torch()

    def enhance(x):
        window = torch.hann_window(1024)
        z = torch.stft(x, 1024, 300, window=window, return_complex=True)
        return torch.istft(z * torch.sigmoid(z.abs() - 20), 1024, 300, window=window)

    model, feeds, _ = traced(enhance, tmp_path, normal(2, 2000), shapes=[(2, "samples")])
    run, (name,) = runner(model, path), feeds
    for x in normal(2, 600), normal(2, 3001):
        assert_same(run({name: x}), {"output": enhance(torch.from_numpy(x)).numpy()})


def test_what_complex_tensors_cannot_do_is_refused(tmp_path):
    torch = import_torch()
    with pytest.raises(NetkilnError, match="is complex 4xf32"):
        traced(torch.fft.fft, tmp_path, normal(4))
    with pytest.raises(NetkilnError, match=r"aten::log.*complex 4xf32"):
        traced(lambda x: torch.fft.fft(x).log().real, tmp_path, normal(4))
