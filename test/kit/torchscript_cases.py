"""PyTorch programs. tools/record_torchscript.py records their graphs and results.

An argument's name selects its input, and the decorator says how the case becomes TorchScript.
"""

import inspect
import math
import warnings

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

CASES = {}


def _inputs():
    torch.manual_seed(0)
    fused = torch.randn(6, 4)
    return {
        "x": torch.randn(2, 3, 4),
        "y": torch.randn(3, 4),
        "m": torch.randn(4, 4),
        "v": torch.randn(4),
        "n": torch.randint(-9, 10, (3, 4)),
        "half": (torch.randn(3, 4) * 200).half(),
        "edges": torch.tensor([0.0, -0.0, 1.5, -2.5, math.inf, -math.inf, math.nan]),
        "image": torch.randn(2, 4, 7, 6),
        "filters": torch.randn(4, 2, 3, 2),
        "ids": torch.tensor([2, 0, 1, 1, 2]),
        "offsets": torch.tensor([0, 2, 2, 5]),
        "bytes8": torch.ops.quantized.embedding_bag_byte_prepack(fused),
        "bytes4": torch.ops.quantized.embedding_bag_4bit_prepack(fused),
    }


class _Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def case(*ways):
    def register(definition):
        CASES.update({f"{definition.__name__.lower()}-{way}": definition for way in ways})
        return definition

    return register


def build(name):
    """The TorchScript, its inputs, and what it computes from them."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        inputs, definition = _inputs(), CASES[name]
        eager = definition().eval() if inspect.isclass(definition) else definition
        signature = inspect.signature(getattr(eager, "forward", eager))
        arguments = [inputs[parameter] for parameter in signature.parameters]
        if name.endswith("script"):
            script = torch.jit.script(eager)
        else:
            module = eager if isinstance(eager, nn.Module) else _Function(eager)
            script = torch.jit.trace(module, [x.clone() for x in arguments], check_trace=False)
        results = eager(*(x.clone() for x in arguments))
        return script, [x.numpy() for x in arguments], [y.numpy(force=True) for y in results]


both, scripted = case("trace", "script"), case("script")


# fmt: off
@both
def unary(y, n, edges):
    u, p = y.tanh() * 0.9, y.abs() + 1
    return (
        p.sqrt(), p.rsqrt(), n.reciprocal(), y.exp(), y.exp2(), (y * 1e-5).expm1() * 1e5, p.log(),
        p.log2(), p.log10(), p.log1p(), y.erf(), y.erfc(), y.sin(), n.cos(), u.tan(), u.asin(),
        u.acos(), y.atan(), y.sinh(), y.cosh(), y.asinh(), p.acosh(), u.atanh(), y.sigmoid(),
        y.frac(), -n, n.sign(), n.square(), y.floor(), n.ceil(), edges.round(), edges.trunc(),
        edges.isnan(), edges.isinf(), edges.isfinite(), edges.nan_to_num(), ~n, ~(n > 0),
        n.logical_not(), torch.round(y, decimals=1), edges.expm1(),
    )


@both
def binary(x, y, n, edges):
    d = n.abs() + 1
    return (
        torch.add(x, y, alpha=2), torch.sub(x, 1.5), 2 - n, n * 0.5, n / 2, n // 4, n % -4,
        torch.div(n, d, rounding_mode="trunc"), torch.div(y, 0.3, rounding_mode="floor"), y % 0.7,
        torch.fmod(y, -0.7), torch.fmod(n, 4), y ** 2, 2 ** y, d ** 1.5, n ** 3, n ** (d % 4),
        torch.maximum(x, y), torch.min(n, d), torch.atan2(y, x), torch.atan2(edges, edges.flip(0)),
        x == y, n != 2, x < y, n <= 0.5, x > 0, n >= d, n & d, n | 3, (n > 0) ^ (y > 0),
        torch.logical_and(n, y), (n > 0) + (y > 0), (n > 0) * y, y.clamp(-0.5, 0.25),
        n.clamp(min=0), n.clamp(max=0.5), x.clamp(y, y + 1), y.clamp_min(0), y.clamp_max(0),
        torch.where(y > 0, x, 0.0), y.masked_fill(n > 0, -1), torch.lerp(x, y, 0.3),
        torch.addcmul(x, y, y, value=2), torch.addcdiv(x, y, d),
    )


@both
def types(y, n, half):
    small = n.to(torch.int8)
    return (
        small + 1, small * n.sum(), small + y.double().sum(), y + y.double().sum(), small.sum(),
        y.to(torch.int32), n.type_as(y), y.to(torch.bool), n.to("cpu", torch.float64), y.to(n),
        half * half.abs().sqrt(), F.layer_norm(half, [4]), half.sum(1, dtype=torch.float32),
        torch.full_like(half, 0.1) == 0.1, torch.as_tensor(y, dtype=torch.float64),
        half + y, torch.cat([n, y]), y.to(device=y.device), y.to(y.dtype, copy=True),
    )


@both
def activations(x, v):
    return (
        F.relu(x), F.relu6(x * 5), F.selu(x), F.silu(x), F.mish(x), F.hardswish(x * 3), F.elu(x),
        F.hardsigmoid(x * 3), F.logsigmoid(x), F.leaky_relu(x, 0.2), F.prelu(x, v[:3]), F.glu(x),
        F.celu(x, 0.5), F.gelu(x), F.gelu(x, approximate="tanh"), F.softplus(x, 2.0, 1.0),
        F.threshold(x, 0.1, 3.0), F.hardshrink(x), F.softshrink(x), F.hardtanh(x), F.softsign(x),
        x.softmax(1), x.log_softmax(-1), F.dropout(x, 0.5, False), F.rrelu(x),
    )


@both
def reductions(x, n, edges):
    none: list[int] = []
    return (
        x.sum(), x.sum([0, 2], True), x.mean(1), x.mean(), x.prod(2), x.max(), n.min(), x.amax(1),
        x.amin([0, 1]), x.max(1)[0], x.min(-1, True)[1], x.argmax(), n.argmin(1), (n > 7).any(),
        (n > -5).all(1), x.var(), x.std([1], False, True), torch.var(x, [2], correction=0.5),
        torch.var_mean(x, [1])[1], x.norm(), x.norm(1, [1]), torch.norm(x, math.inf, [2], True),
        torch.linalg.vector_norm(x, 3), F.normalize(x), F.cosine_similarity(x, x + 1), n.cumsum(1),
        x.logsumexp([1]), x.topk(2)[0], x.topk(2, 1, False)[1], x.sort(0, True)[0], x.argsort(),
        edges.topk(3, largest=False)[0], n.sort(stable=True, dim=1)[1], x.sum().sum(0),
        edges.flip(0).sort()[0], (n > 0).any(dim=none), torch.linalg.norm(x, dim=[1]),
        F.pairwise_distance(x, x * 2),
    )


@both
def shapes(x, y, v, image):
    grid = torch.meshgrid([v, v[:3]], indexing="xy")
    return (
        x.view(x.size(0), -1), x.transpose(0, 2).reshape(-1, 3), x.flatten(1), x[None, ..., 1::2],
        x.unflatten(2, [2, -1]), x[:1].squeeze(), x[:, :1].squeeze(1), x.permute(2, 0, 1), y.t(),
        x.movedim(0, -1), y.expand(2, -1, -1), v.expand_as(x), y.view_as(y.t()), x.narrow(2, -3, 2),
        x[-1, 1], x.unbind(1)[2], x.split(3, 2)[1], x.split([1, 2], 1)[1], x.chunk(2, 1)[1],
        x.tensor_split(3, 2)[1], torch.stack([y, y * 2], -1), y.repeat(2, 1, 2), x.tile([2]),
        y.repeat_interleave(2, 0), x.flip([0, 2]), x.roll([1, -1], [1, 2]), y.roll(5), x.tril(-1),
        y.triu(1), F.pixel_shuffle(image, 2), F.pixel_unshuffle(image[:, :, 1:], 3), grid[0],
        torch.channel_shuffle(image, 2), x.t().contiguous() if x.dim() == 2 else x[:, 5:],
        x.unfold(1, 2, 1), x.mT.ravel(), torch.hstack([y, y]), torch.hstack([v, v]),
        torch.vstack([y, v]), y.narrow(0, y.size(0) - 2, 1),
    )


@both
def creation(y, n):
    return (
        torch.zeros(y.size(0), 2) + y[:, :2], torch.ones(2, dtype=torch.int32), torch.eye(2, 3),
        torch.full([2], 7), torch.zeros_like(n), torch.ones_like(y), torch.full_like(n, 2.5),
        y.new_zeros([2]), n.new_full([2], 3), torch.arange(y.size(1)), torch.arange(1, 2, 0.25),
        torch.arange(9, 0, -2, dtype=torch.float32), torch.linspace(0, 1, 5), y.new_ones([1]),
        torch.tensor([[1, 2], [3, 4]]) * n[0, 0], torch.scalar_tensor(2),
    )


@both
def indexing(x, y, n, ids):
    few, z, w, u = ids[:2], x.clone(), x.clone(), y.clone()
    z[:, few] = y[0]
    w[few % 2, :, few] = y[:2, :3]
    u[u > 0] = 2.0
    u[n[:, 0] > 0] = y[:1]
    places = n.abs() % 3
    return (
        x[:, ids], x[ids % 2, ids], x[ids % 2, :, ids - 3], x[:, ids[:, None], few], z, w, u,
        x.index_select(2, ids), y.gather(0, places), y.scatter_add(0, places, y), F.one_hot(ids, 4),
        y.scatter(1, places[:, :1], 5.0), y.index_add(0, ids, y[ids]), y.index_fill(1, few, 0.5),
        y.index_put([ids], y[0], True), y[:, torch.arange(4) != 1],
    )


@both
def writes(x, y):
    z = x * 1
    row, every_other, flat, copied = z[1], z[..., ::2], z.view(-1), z.transpose(0, 2).reshape(-1)
    row.add_(y)
    every_other.mul_(2).relu_()
    z.transpose(1, 2)[0, 1].zero_()
    z[:, 0] = y[1]
    z.chunk(2, 2)[1].clamp_(max=1.0)
    z.contiguous().sub_(1)
    z.permute(2, 1, 0).contiguous().fill_(9.0)
    mask = y > 0
    mask &= y < 1
    y += 1
    column = y[:, 0].clone()
    column.unsqueeze_(1)
    column.flatten(1).unsqueeze_(0)
    return z, row, every_other, flat, copied, mask, y, column


@both
def products(x, y, m, v):
    return (
        x @ m, x @ v, v @ v, y.mm(m), x.bmm(x.mT), F.linear(x, y, v[:3]), torch.outer(v, v),
        torch.addmm(v, y, m, beta=0.5, alpha=2), torch.baddbmm(y[:, :3], x, x.mT, beta=0),
        torch.einsum("...ij,kj", [x, m]), torch.einsum("ii->i", [m]), torch.einsum("ii", [m]),
        torch.einsum("bij,ij,j->b", [x, y, v]), torch.vdot(v, v),
        F.bilinear(x, x[..., :3], x.mT, v[:2]),
    )


@both
def convolutions(image, filters, v):
    return (
        F.conv2d(image, filters, v, [2, 1], [1, 0], [1, 2], 2),
        F.conv2d(image[0], filters, padding="same", groups=2),
        F.conv1d(image[:, :2, 0], filters[..., 0], stride=2),
        F.conv3d(image[None, :, :3], filters[:, :, None], padding=1),
        F.conv_transpose2d(image, filters, v, 2, 1, [1, 0], 2),
        F.unfold(image, [2, 3], [2, 1], [1, 0], [1, 2]), F.unfold(image[0], 2),
    )


@both
def pooling(image):
    best, where = F.max_pool2d_with_indices(image, [3, 2], [2, 2], [1, 1], ceil_mode=True)
    return (
        F.max_pool2d(image, 2), F.max_pool1d(image[0], 2, 1, 0, 2), F.max_pool3d(image, 2), best,
        where, F.avg_pool2d(image, 3, 2, 1, True), F.avg_pool2d(image, 3, 2, 1, True, False),
        F.avg_pool2d(image, 2, divisor_override=3), F.avg_pool1d(image[0], 4, ceil_mode=True),
        F.adaptive_avg_pool2d(image, [3, 4]), F.adaptive_max_pool2d(image, [2, 3]),
        F.adaptive_avg_pool1d(image[0], 1),
    )


@both
def normalization(image, x, y, v):
    return (
        F.batch_norm(image, v, v.abs(), v, v), F.batch_norm(image, None, None, training=True),
        F.instance_norm(image, weight=v), F.group_norm(image, 2, v, v), F.layer_norm(x, [3, 4], y),
        torch.rms_norm(x, [4], v), torch._weight_norm(y, v[:3, None], 0),
        F.local_response_norm(image, 3),
    )


@both
def resampling(image):
    one = image[:1, :2]
    return (
        F.pad(one, [1, -2, 0, 1], value=0.5), F.pad(one, [2, 1, 0, 3], "reflect"),
        F.pad(one, [1, 1, 2, 0], "replicate"), F.pad(one, [1, 2, 1, 0], "circular"),
        F.interpolate(one, scale_factor=1.7), F.interpolate(one, [5, 9], mode="nearest-exact"),
        F.interpolate(one, scale_factor=[0.6, 2.3], mode="bilinear"),
        F.interpolate(one, scale_factor=1.5, mode="bilinear", recompute_scale_factor=True),
        F.interpolate(one, [9, 1], mode="bilinear", align_corners=True),
        F.interpolate(one, [4, 8], mode="bicubic"), F.interpolate(one, [3, 4], mode="area"),
        F.interpolate(one, [3, 8], mode="bilinear", antialias=True),
        F.interpolate(one, [3, 4], mode="bicubic", antialias=True),
        F.interpolate(one[0], 11, mode="linear"), F.interpolate(one[None], 3, mode="trilinear"),
        F.pad(one, [-2, 3, 1, -1], "circular"), F.pad(one.long(), [1, 0], value=2.5),
        F.interpolate(one, scale_factor=[1.1, 2.15]), F.interpolate(one[0], scale_factor=1.15),
        F.interpolate(one[:, :1], scale_factor=[20.0, 1.15]),
        F.interpolate(one, scale_factor=[1.1, 0.5], mode="bilinear", antialias=True),
        F.interpolate(one.double(), [9, 11], mode="bilinear") * 1e6 % 1,
    )


@both
def attention(image, n):
    keys, allowed = image[:, :, :4], (n[:1] > 0) & (torch.arange(7)[:, None] > 0)
    return (
        F.scaled_dot_product_attention(image, keys, keys, is_causal=True),
        F.scaled_dot_product_attention(image, keys, keys, allowed, scale=0.3),
        F.scaled_dot_product_attention(image, keys[:, :2], keys[:, :2], enable_gqa=True),
    )


@both
def embeddings(y, ids, offsets, bytes8, bytes4):
    weights = ids * 0.5
    return (
        F.embedding(ids.view(1, 5), y), F.embedding_bag(ids, y, offsets),
        F.embedding_bag(ids, y, offsets, mode="max", include_last_offset=True),
        F.embedding_bag(ids, y, offsets, mode="sum", per_sample_weights=weights),
        F.embedding_bag(ids[:4].view(2, 2), y, padding_idx=1),
        torch.ops.quantized.embedding_bag_byte_rowwise_offsets(bytes8, ids, offsets),
        torch.ops.quantized.embedding_bag_4bit_rowwise_offsets(
            bytes4, ids, offsets, False, 0, False, weights, None, True
        ),
        torch.ops.quantized.embedding_bag_byte_unpack(bytes8),
    )


@both
def quantized(x, y):
    p = torch.quantize_per_tensor(x, 0.02, 120, torch.quint8)
    q = torch.quantize_per_tensor(y, 0.03, 100, torch.quint8)
    return (
        p.int_repr(), p.transpose(0, 1)[1].relu().dequantize(),
        torch.quantize_per_tensor(x, 0.01, -3, torch.qint8).int_repr(),
        torch.ops.quantized.mul(p[0], q, 0.05, 90).int_repr(),
        torch.ops.quantized.add_relu(p[0], q, 0.037, 10).int_repr(),
        torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7),
    )
# fmt: on


@case("trace")
def integers(n):
    return (F.hardtanh(n),)


@scripted
def language(x, y):
    parts, named = [x[0]], {"first": y}
    for at in range(x.size(1) - 1, -1, -2):
        parts.append(parts[-1] * at + 1 if at % 2 == 0 else -y)
    parts.insert(0, parts.pop())
    parts[1] = y * len(parts)
    del parts[0]
    parts.append(torch.jit.wait(torch.jit.fork(torch.neg, y)))
    size = max(x.shape) ** 2 // 3
    while size > 1:
        size -= 2
    for key, value in {"second": y / math.sqrt(x.numel())}.items():
        named[key] = value
    with torch.no_grad():
        shifted = y + size + int(math.ceil(x.size(2) / 3))  # noqa: RUF046
    shifted.detach().t_()
    if x.dim() not in [2, 3] or list(y.shape) != [3, 4] or "first" not in named:
        raise ValueError(f"unexpected {x.dim()}")
    return torch.stack(parts[1:] + parts[:1]), named["second"], shifted


@scripted
def branches(y, n, ids):
    z, scale = y.clone(), 1.0
    for limit in [-100.0, 100.0]:
        if y.sum() > limit:
            z[0] += 1
            scale = scale * 2
        elif int(ids[0]) > 1 and bool(n.sum() < 1000):
            z = z.neg()
        else:
            z = z[ids[:3] + 50]
    if float(y.max()) > 1e6:
        raise ValueError("too large")
    named = {"y": y} if y.sum() > 100 else {"y": -y}
    return named["y"], z * scale, y * y[0, 0].item(), y[int(ids[0]) - 1]


@both
class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True, proj_size=2)
        self.gru, self.rnn = nn.GRU(4, 3, bias=False), nn.RNN(4, 3, nonlinearity="relu")
        self.cell = nn.LSTMCell(4, 2)

    def forward(self, x):
        sequence, (last, cell) = self.lstm(x)
        return sequence, last, cell, self.gru(x)[0], self.rnn(x)[1], self.cell(x[0])[1]


@both
class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.after = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)
        self.before = nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", 1e-3, True, True)

    def forward(self, x):
        padding, future = torch.arange(6).view(2, 3) > 4, torch.ones(3, 3).triu(1) > 0
        own, weights = self.attention(x, x, x, key_padding_mask=padding)
        crossed = self.attention(x, x * 2, x + 1, need_weights=False)[0]
        assert isinstance(weights, Tensor)
        return own, weights, crossed, self.after(x, future), self.before(x, None, padding)


@both
class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, x, n):
        return (self.encoder(x, src_key_padding_mask=torch.arange(3) > n[:2, :1] % 2),)


@both
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout())
        self.fc = nn.Linear(4, 3)
        self.body[1].running_mean.normal_()

    def forward(self, image):
        features = self.body(image) * 2
        features += image
        return features, self.fc(self.head(features))
