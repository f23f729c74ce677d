"""FlexFlow text beside the PyTorch that it stands for, which tools/record_flexflow.py runs."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parents[1] / "data" / "flexflow.npz"
IMAGE = (2, 4, 7, 8)


@dataclass
class Case:
    """A row is `name = OP(inputs) fields`. `reference` takes torch, the weights and the inputs."""

    rows: str
    reference: Callable
    inputs: dict = field(default_factory=lambda: {"x": IMAGE})
    weights: dict = field(default_factory=dict)
    overrides: dict = field(default_factory=dict)

    @property
    def feeds(self):
        return arrays(self.inputs)

    @property
    def state_dict(self):
        return arrays(self.weights)

    def text(self, form="semicolon"):
        return as_text(self.rows, self.inputs, form)


def arrays(shapes):
    """From a hash, since NumPy does not promise its random streams."""

    def filled(name, shape):
        codes = [zlib.crc32(f"{n * n}{name}".encode()) for n in range(np.prod(shape, dtype=int))]
        low = 0.5 if name.endswith("running_var") else -1
        return (low + np.reshape(codes, shape) / 2**31).astype(np.float32)

    return {k: v if isinstance(v, np.ndarray) else filled(k, v) for k, v in shapes.items()}


def as_text(rows, inputs=("x",), form="semicolon"):
    """Without an OUTPUT row, what nothing reads is returned."""
    nodes = [(name, "INPUT", [], []) for name in inputs]
    for row in filter(str.strip, rows.splitlines()):
        name, call = row.strip().split(" = ")
        op, rest = call.split("(", 1)
        sources, fields = rest.split(")", 1)
        nodes.append((name, op, sources.split(), [f.strip() for f in fields.split(";") if f]))
    if nodes[-1][1] != "OUTPUT":
        read = {word for _, _, sources, fields in nodes for word in (*sources, *fields)}
        nodes.append(("output", "OUTPUT", [n for n, *_ in nodes if n not in read], []))
    column, end = ("; ", ",") if form == "semicolon" else (", ", ":")
    lines = []
    for name, op, sources, fields in nodes:
        users = [user for user, _, others, _ in nodes if name in others]
        lists = ["".join(word + end for word in words) for words in (sources, users)]
        if op != "ATTRIBUTE":
            lines.append(column.join([name, *lists, op, *fields]))
        elif form == "semicolon":
            lines.append(f"{name}; {op}")
    return "\n".join(lines) + "\n"


def layer(path, *shape, bias=True):
    return {f"{path}.weight": shape} | ({f"{path}.bias": shape[:1]} if bias else {})


def running(path, channels):
    return {f"{path}.running_mean": (channels,), f"{path}.running_var": (channels,)}


def of(w, path, *parts):
    return [w.get(f"{path}.{part}") for part in parts or ("weight", "bias")]


def linears(t, w, x, *paths):
    for path in paths:
        x = t.F.linear(x, *of(w, path))
    return x


def updates_in_place(t, w, x):
    y = x * 3.0
    before = y + 1.0
    y.add_(0.5)
    t.F.relu(t.F.dropout(y, 0.5, False), inplace=True)
    return before, y * 2.0, y


INTEGERS = np.arange(-6, 6).reshape(3, 4)

CASES = {
    "activations": Case(
        """a = RELU(x)
        b = SIGMOID(x)
        c = TANH(x)
        d = ELU(x)
        e = GELU(x)
        f = SOFTMAX(x)
        log_softmax_1 = SOFTMAX(x)
        g = DROPOUT(x) 0.5
        h = IDENTITY(g)
        i = CONTIGUOUS(h)""",
        lambda t, w, x: (
            *(f(x) for f in (t.relu, t.sigmoid, t.tanh, t.F.elu, t.F.gelu)),
            *(x.softmax(-1), x.log_softmax(-1), x),
        ),
        overrides={"f": {"axis": -1}, "log_softmax_1": {"axis": -1}},
    ),
    "activations-overridden": Case(
        """y = SCALAR_MULTIPLY(x) 8.0
        relu6 = RELU(y)
        leaky_relu = RELU(y)
        hardtanh = TANH(y)
        atanh = TANH(x)
        tanhshrink = TANH(y)
        elu = ELU(y)
        gelu = GELU(y)
        softmax = SOFTMAX(y)""",
        lambda t, w, x: (
            *(t.F.relu6(8 * x), t.F.leaky_relu(8 * x, 0.2), t.F.hardtanh(8 * x), x.atanh()),
            *(t.F.tanhshrink(8 * x), t.F.elu(8 * x, 0.3), t.F.gelu(8 * x, approximate="tanh")),
            (8 * x).softmax(1),
        ),
        overrides={
            **{name: {"function": name} for name in ("relu6", "hardtanh", "atanh", "tanhshrink")},
            "leaky_relu": {"function": "leaky_relu", "negative_slope": 0.2},
            "elu": {"alpha": 0.3},
            "gelu": {"approximate": "tanh"},
            "softmax": {"axis": 1},
        },
    ),
    "fused-activations": Case(
        """conv = CONV2D(x) 3; 3; 3; 1; 1; 0; 0; 11; 1; 1
        pool = POOL2D(conv) 2; 2; 0; 31; 13
        a = LINEAR(pool) 5; 14; 1
        b = LINEAR(a) 2; 12; 0""",
        lambda t, w, x: linears(
            t,
            w,
            t.F.gelu(
                linears(t, w, t.F.avg_pool2d(t.conv2d(x, *of(w, "conv")).relu(), 2).tanh(), "a")
            ),
            "b",
        ).sigmoid(),
        weights=layer("conv", 3, 4, 3, 3) | layer("a", 5, 3) | layer("b", 2, 5, bias=False),
    ),
    "convolutions": Case(
        """grouped = CONV2D(x) 6; 3; 2; 2; 1; 1; 0; 10; 2; 0
        same = CONV2D(x) 2; 4; 3; 1; 1; s; a; 10; 1; 1
        same_1 = CONV2D(x) 2; 4; 3; 1; 1; v; a; 10; 1; 1
        same_2 = CONV2D(x) 2; 4; 3; 1; 1; a; a; 10; 1; 1
        image = GETITEM(x) 1
        same_3 = CONV2D(image) 2; 4; 3; 1; 1; 1; 1; 10; 1; 1""",
        lambda t, w, x: (
            t.conv2d(x, *of(w, "grouped"), (2, 1), (1, 0), 1, 2),
            t.conv2d(x, *of(w, "same"), padding="same"),
            t.conv2d(x, *of(w, "same"), padding="valid"),
            t.conv2d(x, *of(w, "same"), padding="same", dilation=(1, 2)),
            t.conv2d(t.F.pad(x[1], (1, 1, 2, 2), "circular"), *of(w, "same")),
        ),
        weights=layer("grouped", 6, 2, 3, 2, bias=False) | layer("same", 2, 4, 4, 3),
        overrides={
            "same_2": {"padding": "same", "dilation": (1, 2)},
            "same_3": {"padding": "2,1", "padding_mode": "circular"},
        },
    ),
    "pools": Case(
        """a = POOL2D(x) 3; 2; 1; 30; 10
        b = POOL2D(x) (2, 3); (1, 2); (0, 1); 31; 10
        ceil_a = POOL2D(x) 2; 2; 1; 30; 10
        ceil_b = POOL2D(x) 3; 2; 1; 31; 10
        ceil_c = POOL2D(x) 3; 3; 1; 31; 10
        ceil_d = POOL2D(x) 2; 3; 0; 31; 10
        ceil_e = POOL2D(x) 2; 2; 0; 30; 10
        f = POOL2D(x) 3; 1; 0; 31; 10
        g = POOL2D(x) 3; 1; 0; 31; 10""",
        lambda t, w, x: (
            t.F.max_pool2d(x, 3, 2, 1),
            t.F.avg_pool2d(x, (2, 3), (1, 2), (0, 1)),
            t.F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
            t.F.avg_pool2d(x, 3, 2, 1, True),
            t.F.avg_pool2d(x, 3, 3, 1, True, False),
            t.F.avg_pool2d(x, 2, 3, 0, True, divisor_override=5),
            t.F.max_pool2d(x, 2, 2, 0, 2, True),
            t.F.adaptive_avg_pool2d(x, (3, 5)),
            t.F.avg_pool2d(x, 3, 1),
        ),
        overrides={
            "ceil_*": {"ceil_mode": True},
            "ceil_c": {"count_include_pad": False},
            "ceil_d": {"divisor_override": 5},
            "ceil_e": {"dilation": 2},
            "f": {"output_size": (3, 5)},
            "g": {"output_size": None},
        },
    ),
    "adaptive-pools": Case(
        "\n".join(
            f"""pool_{n} = POOL2D(x) 3; 1; 0; 31; 10
            flat_{n} = FLAT(pool_{n})
            drop_{n} = DROPOUT(flat_{n}) 0.1
            {n} = LINEAR(drop_{n}) 3; 10; 1"""
            for n in "abc"
        ),
        lambda t, w, x: (
            linears(t, w, x.mean((2, 3)), "a"),
            linears(t, w, t.F.adaptive_avg_pool2d(x, 3).flatten(1), "b"),
            linears(t, w, t.F.avg_pool2d(x, 3, 1).flatten(1), "c"),
        ),
        weights=layer("a", 3, 4) | layer("b", 3, 36) | layer("c", 3, 120),
    ),
    "norms": Case(
        """bn = BATCH_NORM(x)
        bare = BATCH_NORM(x)
        untracked = BATCH_NORM(x)
        last = LAYER_NORM(x)
        two = LAYER_NORM(x)
        plain = LAYER_NORM(x)
        wide = LAYER_NORM(x)
        mul_3 = LAYER_NORM(x)""",
        lambda t, w, x: (
            t.F.batch_norm(x, *of(w, "bn", "running_mean", "running_var"), *of(w, "bn"), eps=0.1),
            t.F.batch_norm(x, *of(w, "bare", "running_mean", "running_var")),
            t.F.batch_norm(x, None, None, *of(w, "untracked"), training=True),
            t.F.layer_norm(x, (8,), *of(w, "last")),
            t.F.layer_norm(x, (7, 8), *of(w, "two")),
            t.F.layer_norm(x, (8,)),
            t.F.layer_norm(x, (7, 8)),
            t.F.rms_norm(x, (8,), w["t5.norm.weight"], 1e-6),
        ),
        weights=(layer("bn", 4) | running("bn", 4) | running("bare", 4) | layer("untracked", 4))
        | (layer("last", 8) | layer("two", 7, 8, bias=False) | layer("t5.norm", 8, bias=False)),
        overrides={
            "bn": {"epsilon": 0.1},
            "untracked": {"track_running_stats": False},
            "wide": {"axis": (2, 3)},
            "mul_3": {"weight": "t5.norm.weight"},
        },
    ),
    "module-names": Case(
        """_0 = LINEAR(x) 8; 10; 1
        _0_1 = LINEAR(_0) 8; 10; 1
        body_self_attention = LINEAR(_0_1) 8; 10; 1
        sum_1 = LINEAR(body_self_attention) 8; 10; 1
        layers_0 = LINEAR(sum_1) 8; 10; 1
        layers_1 = LINEAR(layers_0) 8; 10; 1
        layers_2 = LINEAR(layers_1) 3; 10; 1""",
        lambda t, w, x: linears(
            t, w, x, "0", "0", "body.SelfAttention", "sum", "layers.0", "layers.0", "layers.1"
        ),
        weights=(layer("0", 8, 8) | layer("body.SelfAttention", 8, 8) | layer("sum", 8, 8))
        | (layer("layers.0", 8, 8) | layer("layers.1", 3, 8)),
    ),
    "stored-tensors": Case(
        """rows = UNSQUEEZE(tokens) 0
        table = EMBEDDING(rows) 5; 4
        table_1 = EMBEDDING(tokens) 5; 4
        block_gamma = ATTRIBUTE()
        block_gamma_1 = ATTRIBUTE()
        a = MULTIPLY(table block_gamma)
        b = ADD(table_1 block_gamma_1)""",
        lambda t, w, tokens: (
            w["table.weight"][tokens[None]] * w["block.Gamma"],
            t.F.embedding(tokens, w["table.weight"], max_norm=1.0) + 2 * w["block.Gamma"],
        ),
        inputs={"tokens": np.array([4, 0, 2, 2, 1, 3])},
        weights={"table.weight": (5, 4), "block.Gamma": (4,)},
        overrides={"table_1": {"max_norm": 1.0}, "b": {"alpha": 2}},
    ),
    "scalars": Case(
        """a = SCALAR_ADD(x) 1e-08
        b = SCALAR_SUB(x) 2
        c = SCALAR_SUB(x) 2
        d = SCALAR_MULTIPLY(x) -inf
        e = SCALAR_TRUEDIV(x) y
        f = POW(x) 3
        g = POW(y) x
        h = RSQRT(y)
        i = SCALAR_FLOORDIV(y) 0.1
        j = FLOOR_DIVIDE(x) -0.25""",
        lambda t, w, x, y: (
            *(x + 1e-8, x - 2, 2 - x, x * -t.inf, x / y, x**3, y**x, y.rsqrt()),
            *(y // 0.1, x // -0.25),
        ),
        inputs={"x": (3, 10), "y": np.arange(1, 11, dtype=np.float32) / 2},
        overrides={"b": {"reverse": False}, "c": {"reverse": True}},
    ),
    "types": Case(
        """a = SCALAR_MULTIPLY(n) 2
        b = SCALAR_MULTIPLY(n) 2.5
        c = SCALAR_TRUEDIV(n) 4
        d = SCALAR_FLOORDIV(n) -4
        e = POW(n) 5
        f = ADD(n x)
        g = FLOAT(n)
        h = TYPE_AS(x n)
        flags = TO(n) torch.bool
        i = MULTIPLY(flags x)
        bytes = TO(n) torch.uint8
        small = TO(n) torch.int8
        j = ADD(bytes small)
        half = TO(x) torch.float16
        one = GETITEM(x) 0; 0
        k = MULTIPLY(half one)
        l = CONCAT(n x) 0""",
        lambda t, w, n, x: (
            *(n * 2, n * 2.5, n / 4, n // -4, n**5, n + x, n.float(), x.type_as(n), n.bool() * x),
            *(n.byte() + n.char(), x.half() * x[0, 0], t.cat([n, x])),
        ),
        inputs={"n": INTEGERS, "x": (INTEGERS / 4 + 2).astype(np.float32)},
    ),
    "products": Case(
        """a = BATCH_MATMUL(x v)
        b = BATCH_MATMUL(m x)
        c = BATCH_MATMUL(v v)
        turned = GETATTR(x) mT
        d = BATCH_MATMUL(v turned)
        e = MEAN(x) 1
        f = MEAN(x) (0, -1); True
        g = MEAN(x) [2, 3]; False""",
        lambda t, w, x, v, m: (
            *(x @ v, m @ x, v @ v, v @ x.mT),
            *(x.mean(1), x.mean((0, -1), True), x.mean([2, 3])),
        ),
        inputs={"x": IMAGE, "v": (8,), "m": (3, 1, 1, 2, 7)},
    ),
    "shapes": Case(
        """shape = GETATTR(x) shape
        n = GETITEM(shape) 0
        width = GETITEM(shape) -1
        half = SCALAR_FLOORDIV(width) 2
        both = MULTIPLY(n half)
        a = RESHAPE(x) both; -1
        b = VIEW(x) -1; 2
        root = POW(width) 0.5
        c = SCALAR_TRUEDIV(x) root
        d = EXPAND(y) n; -1; half
        e = EXPAND(y) x
        f = TRANSPOSE(x) -1; 1
        g = PERMUTE(x) (0, 2, 3, 1)
        h = FLAT(x)
        i = FLAT(x)
        j = GETATTR(y) T
        k = CONCAT(x x) 1
        l = SCALAR_ADD(n) 1""",
        lambda t, w, x, y: (
            *(x.reshape(8, -1), x.view(-1, 2), x / 8**0.5, y.expand(2, -1, 4), y.expand_as(x)),
            *(x.transpose(-1, 1), x.permute(0, 2, 3, 1), x.flatten(1), x.flatten(0, 2), y.T),
            *(t.cat([x, x]), t.tensor(3)),
        ),
        inputs={"x": IMAGE, "y": (7, 1)},
        overrides={"i": {"axis": 0, "end_axis": 2}, "k": {"axis": 0}},
    ),
    "indexing": Case(
        """a = GETITEM(x) -1
        b = GETITEM(x) slice(None, None, None); 2; None; slice(1, -1, 2)
        c = GETITEM(x) (Ellipsis, 0, slice(5, 100, None))
        d = GETITEM(x) 0; slice(None, None, None); picks
        e = GETITEM(x) slice(None, None, None); [3, 0, -1]
        f = GETITEM(x) slice(None, None, None); slice(9, None, None)""",
        lambda t, w, x, picks: (
            *(x[-1], x[:, 2, None, 1:-1:2], x[..., 0, 5:100], x[0, :, picks]),
            *(x[:, [3, 0, -1]], x[:, 9:]),
        ),
        inputs={"x": IMAGE, "picks": np.array([[1, -1], [0, 6]])},
    ),
    "splits": Case(
        """uneven = SPLIT(x) 5
        a = GETITEM(uneven) 1
        listed = SPLIT(x) [1, 4, 2]
        b = GETITEM(listed) 1
        by_axis = SPLIT(x) 3
        c = GETITEM(by_axis) 7
        whole = SPLIT(x) 3""",
        lambda t, w, x: (
            *(x.split(5, 3)[1], x.split([1, 4, 2], 2)[1], x.chunk(8, 3)[7], *x.split(3, 1)),
        ),
        overrides={"uneven": {"axis": -1}, "whole": {"axis": 1}},
    ),
    "updates-in-place": Case(
        """y = SCALAR_MULTIPLY(x) 3.0
        before = SCALAR_ADD(y) 1.0
        add_ = SCALAR_ADD(y) 0.5
        dropout = DROPOUT(y) 0.5
        relu = RELU(dropout)
        after = SCALAR_MULTIPLY(y) 2.0
        output = OUTPUT(before after y)""",
        updates_in_place,
        overrides={"relu": {"inplace": True}},
    ),
}
