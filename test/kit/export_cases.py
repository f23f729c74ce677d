"""Modules whose exports are recorded by tools/record_export.py. It needs PyTorch.

A case gives a module, the arguments of each run, and what may vary in them.
"""

import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.nn import functional as f

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


class Net(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.register_buffer if torch.is_tensor(part) else self.add_module)(name, part)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)


@case
def layers():
    def run(net, x, ids):
        image = net.norm(net.conv(x)).relu_()
        tokens = net.table(ids)
        heads = tokens.unflatten(-1, (2, 4)).transpose(1, 2)
        return {
            "pooled": f.adaptive_avg_pool2d(f.max_pool2d(image, 2), (3, 2)),
            "grouped": f.group_norm(image, 2, net.norm.weight, net.norm.bias),
            "instance": f.instance_norm(image),
            "attended": f.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
            "masked": f.scaled_dot_product_attention(
                heads.sin(), heads, heads, ids[:, None, :, None] > 4
            ),
            "recurrent": net.lstm(f.layer_norm(tokens, [8]))[0],
            "chances": net.head(f.dropout(tokens, 0.5, net.training)).log_softmax(-1),
        }

    norm = nn.BatchNorm2d(4)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2), norm.bias.data.normal_()
    parts = {"conv": nn.Conv2d(3, 4, 3, padding="same"), "table": nn.Embedding(9, 8)}
    net = Net(run, norm=norm, lstm=nn.LSTM(8, 3, batch_first=True), head=nn.Linear(8, 5), **parts)
    return net, [(torch.randn(2, 3, 8, 8), torch.randint(9, (2, 3)))], None


@case
def operators():
    def run(net, x, ids):
        rows, spectrum = x[0], torch.fft.rfft2(x, norm="ortho")
        return [
            *(
                rows.scatter_reduce(0, ids, x[1], kind, include_self=includes)
                for kind in ("sum", "prod", "mean", "amax", "amin")
                for includes in (True, False)
            ),
            x.diagonal(1, 2, 1),
            torch.cdist(x, x.flip(1), 1.5),
            f.pdist(rows),
            f.fold(x, (3, 4), 2),
            torch.fft.irfft2(spectrum * 2, (4, 6)),
            torch.fft.ifft(spectrum).imag,
            f.embedding_bag(ids, rows, mode="mean"),
            x.as_strided((3, 2), (1, 5), 2),
            x[1].as_strided((2, 3), (1, 2)),
            aten._safe_softmax(x.masked_fill(x[..., :1] > 0, -torch.inf), -1),
            *aten.native_dropout(x, 0.5, False),
            *aten.native_layer_norm(x, [4, 6], None, None, 1e-3),
            *aten.native_group_norm(x, None, None, 2, 4, 6, 2, 1e-3),
            *aten._native_batch_norm_legit.no_stats(x, None, None, True, 0.1, 1e-3),
            (ids.to(torch.int8) + 0.5).to(torch.float64) // 2,
            ids @ ids.T,
        ]

    return Net(run), [(torch.randn(2, 4, 6), torch.randint(4, (3, 6)))], None


@case
def composites():
    def run(net, x, ids):
        ends = x[0, 0].sort().values
        return [
            torch.isin(ids, ids[0, :2], invert=True),
            torch.bucketize(x, ends),
            torch.searchsorted(ends, x, side="right"),
            x.cumprod(-1),
            ids.diff(2, 1, prepend=ids[:, :1]),
            *x.aminmax(dim=1),
            torch.atleast_3d(ends),
            x.take_along_dim(ids[None, :1], 1),
            torch.tensordot(x, x.transpose(0, 2), ([2, 0], [0, 2])),
            torch.linalg.cross(x[..., :3], x[:1, :, 3:]),
            torch.logaddexp(x, x[:1] * 50),
            x.logit(0.1),
            torch.bmm(x, net.weight.expand(2, 6, 9)),
        ]

    return (
        Net(run, weight=torch.randn(6, 9)),
        [(torch.randn(2, 4, 6), torch.randint(4, (3, 6)))],
        None,
    )


@case
def gradients():
    def run(net, x, ids):
        every, weight = [True] * 3, net.weight
        pooled, places = f.max_pool2d(x, 3, 2, 1, return_indices=True)
        settings = [3, 2], [2, 2], [1, 0], True
        normed = aten.native_layer_norm(x, [6], x[0, 0, 0], x[0, 0, 1], 1e-5)
        grouped = aten.native_group_norm(x, x[0, :, 0, 0], None, 2, 4, 42, 2, 1e-5)
        results = [
            aten.embedding_dense_backward(
                x[0, :3, :, :2].flatten(1)[:, :8].view(3, 2, 4), ids, 5, 1, True
            ),
            aten.max_pool2d_with_indices_backward(
                pooled, x, [3, 3], [2, 2], [1, 1], [1, 1], False, places
            ),
            aten._adaptive_avg_pool2d_backward(x[..., :3, :4].contiguous(), x),
            aten.avg_pool2d_backward(f.avg_pool2d(x, *settings), x, *settings, False, None),
            aten.avg_pool2d_backward(f.avg_pool2d(x, *settings), x, *settings, True, 5),
            *aten.native_layer_norm_backward(x.cos(), x, [6], *normed[1:], *x[0, 0, :2], every),
            *aten.native_group_norm_backward(
                x.cos(), x, *grouped[1:], x[0, :, 0, 0].contiguous(), 2, 4, 42, 2, every
            ),
        ]
        for is_transposed in False, True:
            window = [2, 3], [1, 0], [1, 2], is_transposed, [is_transposed + 0, 0], 2
            y = aten.convolution(x, weight, None, *window)
            results += aten.convolution_backward(y.cos(), x, weight, [4], *window, every)
        return results

    net = Net(run, weight=torch.randn(4, 2, 3, 2))
    return net, [(torch.randn(2, 4, 7, 6), torch.tensor([[0, 1], [4, 0], [0, 2]]))], None


@case
def views():
    def run(net, x):
        y = x * 2
        before = y.t()
        y[:, 1:5:2] += 1
        y[2].zero_()
        y.diagonal().mul_(3)
        y.view(-1)[::5].neg_()
        y.unbind(1)[5].copy_(x[:, 0])
        with torch.no_grad():
            y.as_strided((2,), (7,), 1).add_(net.offsets[1:3])
        return before, y.sum(0), x

    return Net(run, offsets=torch.randn(8)[2:7]), [(torch.randn(4, 6),)], None


@case
def state():
    def run(net, x):
        net.history[1:] = net.history[:-1].clone()
        net.history[0] = x
        net.steps += 1
        return net.history.sum(0) * net.gain / net.steps

    buffers = {"history": torch.randn(3, 4), "steps": torch.tensor(2), "gain": torch.randn(4)}
    return Net(run, **buffers), [(torch.randn(4),) for _ in range(3)], None


@case
def flow():
    def run(net, x, ids):
        chosen = torch.cond(ids.max() < 4, lambda: net.table(ids).sum(0), lambda: x.sum(0))
        steps, grown = while_loop(
            lambda n, y: (n < 5) & (y.abs().sum() < 40),
            lambda n, y: (n + 1, net.layer(y) + y * 2),
            (torch.tensor(0), x),
        )
        last, sums = scan(lambda total, row: (total + row, total * row), torch.ones(3), x)
        count = ids[0].item()
        torch._check(count >= 0)
        torch._check(count <= 50)
        return chosen, steps, grown, last, sums, map_rows(torch.sin, x), x[x > 0], torch.ones(count)

    net = Net(run, table=nn.Embedding(4, 3), layer=nn.Linear(3, 3))
    runs = [
        (torch.randn(2, 3), torch.tensor([1, 3])),
        (torch.full((2, 3), -9.0), torch.tensor([7, 0])),
    ]
    return net, runs, None


@case
def sizes():
    def run(net, x, y):
        count = x.shape[1]
        steps = torch.arange(count * count // 2) * (count**-0.5)
        wide = f.interpolate(x[None], scale_factor=2.0, mode="linear")
        return x + y[:, 1:], steps, wide, x.flatten()[: torch.sym_min(count, 4)], count % 3

    batch, length = Dim("batch", max=8), Dim("length", min=3, max=40)
    runs = [(torch.randn(n, m), torch.randn(n, m + 1)) for n, m in ((2, 5), (1, 3), (8, 40))]
    return Net(run), runs, ({0: batch, 1: length}, {0: batch, 1: length + 1})


@case
def guarded():
    def run(net, x):
        rows, columns = x.shape
        return x + 1 if rows % 4 == 0 and columns / rows > 0.3 else x

    return Net(run), [(torch.randn(8, 3),), (torch.randn(4, 9),)], ({0: Dim.AUTO, 1: Dim.AUTO},)


@case
def quantization():
    def rounded(x, *encoding):
        return quantized.dequantize_per_tensor(
            quantized.quantize_per_tensor(x, *encoding), *encoding
        )

    def run(net, x):
        signed = -127, 127, torch.int8
        weight = quantized.dequantize_per_channel(net.codes, net.scales, None, 0, *signed)
        image = f.conv2d(rounded(x, 0.03125, 3, -128, 127, torch.int8), weight, net.scales).relu()
        chosen = quantized.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8)
        even = quantized.choose_qparams_symmetric.tensor(x, -127, 127, 1e-7, torch.int8)
        by_token = quantized.choose_qparams_per_token_asymmetric(x, torch.int8)
        tokens = quantized.quantize_per_token(x, *by_token, *signed)
        rows, groups = x.reshape(4, -1), (net.scales[:, None].expand(4, 3), torch.ones(4, 3))
        nibbles = quantized.quantize_per_channel_group(rows, *groups, -8, 7, torch.int8, 4)
        return (
            rounded(image, 0.25, 0, 0, 127, torch.uint8),
            quantized.quantize_per_tensor(net.halves, 0.7, 1, 0, 255, torch.uint8),
            quantized.quantize_per_tensor(
                torch.arange(-30, 30) / 8 + x.sum() * 0, 0.03, 0, *signed
            ),
            rounded(x, 0.001, -5, -2000, 2000, torch.int16),
            quantized.quantize_per_tensor.tensor(x, *chosen, 0, 255, torch.uint8),
            *even,
            quantized.dequantize_per_token(tokens, *by_token, *signed, torch.float32),
            quantized.dequantize_per_channel_group(
                nibbles, *groups, -8, 7, torch.int8, 4, torch.float32
            ),
            quantized.quantize_per_channel(x, net.scales[:3], torch.arange(3), 1, *signed),
        )

    codes = torch.randint(-127, 128, (4, 3, 3, 3), dtype=torch.int8)
    halves = (torch.arange(200) + 0.5) * 0.7  # at which a quotient and a product round apart
    net = Net(run, codes=codes, scales=2.0 ** -torch.arange(4, 8), halves=halves)
    return net, [(torch.randn(1, 3, 4, 4),)], None


@case
def nested():
    class Nested(nn.Module):
        def forward(self, pair, extras, Gain, power):  # noqa: N803
            total = (pair[0] + pair[1] * extras["Other key"]) ** power * Gain
            return {"total": total, "parts": [total[0], None, {"last": total[1]}]}

    x = torch.randn(4, 2, 3).unbind()
    return Nested(), [([x[0], x[1]], {"Other key": x[2]}, x[3], 2)], None


@case
def autocast():
    def run(net, x):
        with torch.autocast("cpu", torch.float16):
            y = net.layer(x).relu() @ x.t()
            with torch.autocast("cpu", enabled=False):
                exact = x @ x.t()
            return y, y + exact, y * 100 / net.large

    return (
        Net(run, layer=nn.Linear(4, 4), large=torch.tensor(1e5)),
        [(torch.randint(4, (3, 4)) / 4,)],
        None,
    )
