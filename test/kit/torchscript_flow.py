"""Scripts whose branches, loops and sizes depend on values.

Each function takes a matrix `x` of 5 rows and 3 columns, and a count `n` from 0 to 5 in a tensor.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

SCRIPTS, STATEFUL = {}, {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def stateful(module):
    STATEFUL[module.__name__] = module
    return module


@script
def arms_of_other_shapes(x, n):
    scale, y = 1.0, x.clone()
    row = y[1]
    if int(n) > 2:
        y[:2] += 1
        z, scale = torch.cat([row, row]), 0.5
    elif bool(x.sum() > 0) and int(n) > 0:
        z = x[int(n) - 1, :2]
    else:
        row.mul_(2)
        z = row * 1
    return y, row, z * scale


@script
def arms_change_containers(x, n):
    parts, named = [x[0]], {"a": x}
    if int(n) % 2 == 1:
        parts.append(x[1])
        parts.append(x[2])
        named["a"] = -x
    parts.append(x[3])
    return torch.stack(parts, 1), torch.cat(parts), len(parts), parts[1], named["a"]


@script
def arms_give_complex_numbers(x, n):
    z = torch.complex(x, x * 2)
    if int(n) > 2:
        z = z * z
    return z.real, z.imag


@script
def early_returns(x, n):
    if int(n) == 0:
        return x[:1]
    for i in range(int(n)):
        if float(x[i, 0]) > 0.5:
            return x[i:] * i
        if float(x[i, 1]) < 0:
            continue
        x = x + 1
    return x


@script
def loop_writes_through_views(x, n):
    y, total = torch.zeros(5, 3), torch.zeros(3)
    column, before = y[:, 1], x[0]
    for i in range(int(n)):
        total += x[i]
        y[i] = total + before
        y[i : i + 1, 2:] *= 2
        column.add_(1)
        before = y[i] * 1
    return y, column, total


@script
def loop_writes_what_it_carries(x, n):
    h, other = x * 1, x * 2
    for _ in range(int(n)):
        h += other
        h, other = torch.tanh(h), other - h
    return h, other


@script
def nested_loops(x, n):
    count, sums = 0, torch.zeros(5)
    for i in range(1, int(n), 2):
        j = i
        while j > 0 and float(sums[i]) < 1:
            sums[i] += x[j].abs().sum()
            j, count = j - 1, count + 1
    for i in range(4, int(n), -1):
        count += i
    return sums, count


@script
def loop_appends(x, n):
    rows, doubles, kept = [x[0]], [x[:1]], [0]
    for i in range(int(n)):
        rows.append(rows[-1] + rows[i // 2] * x[i])
        doubles.append(x[i][None])
        doubles.append(x[i][None] * 2)
        if float(x[i, 0]) > 0:
            kept.append(i)
    return torch.stack(rows), torch.cat(doubles, 1), torch.tensor(kept), 2 in kept


@script
def loop_appends_pieces(x, n):
    pieces = [x[:1]]
    for i in range(int(n)):
        pieces.append(x[x[:, 0] > x[i, 1]])
    return torch.cat(pieces), pieces[-1]


@script
def loop_indexes_lists(x, n):
    weights, states, factors = x.unbind(0), [x[0], x[1]], [1.0, 2.0, 3.0, 4.0, 5.0]
    slots = [torch.zeros(3)] * 5
    for i in range(int(n)):
        for layer in range(2):
            states[layer] = torch.tanh(states[layer - 1] + weights[i] * factors[i])
        slots[i] = states[1]
    return states[0], states[1], torch.stack(slots), slots[2]


@script
def loop_grows_a_tensor(x, n):
    grown, last = torch.zeros(0), torch.jit.annotate(Tensor | None, None)
    for i in range(int(n) + 1):
        last = x[:2] if last is None else last * 0.5 + i
        grown = torch.cat([grown, last])
    assert last is not None
    return grown, last


@script
def long_loop(x, n):
    h, outputs = x[0] * 1, []
    for i in range(70):
        h = torch.tanh(h + x[i % 5])
        outputs.append(h)
    return torch.stack(outputs), outputs[7]


@script
def long_loops_that_must_be_unrolled(x, n):
    axis = 0
    for i in range(65):
        x, axis = x + 1, i % 2
    for i in range(65):
        x = x + x[i % 5 : i % 5 + 1] * 0.01
    named = {"": x}
    for i in range(65):
        named[str(i)] = x + i
    return x.sum(axis), named["3"], len(named)


@script
def numbers_as_sizes(x, n):
    k = int(n.item())
    return (
        x[:k], x[-k:], x[k - 3 : k + 1, 1:], x[:: k + 1], x.narrow(0, k // 2, 2), x[k - 1],
        torch.arange(k), torch.arange(7, k, -2), torch.arange(0.0, float(x.abs().max()), 0.3),
        torch.zeros(k, 2), x[:k].reshape(3, k), x[:, 0].topk(k)[1], x[0].repeat(k),
        x.roll(k - 2, 0), x[:1].expand(k, 3), nn.functional.one_hot(n + torch.arange(2)),
    )  # fmt: skip


@script
def lists_from_tensors(x, n):
    positions: list[int] = torch.arange(int(n)).tolist()
    rows: list[list[float]] = x.tolist()
    total = rows[1][2]
    for position in positions:
        total += rows[0][position % 3]
    return x * total, len(positions), isinstance(positions, list)


@script
def masks(x, n):
    mask, y, z = x > n / 2 - 1, x.clone(), x.clone()
    y[mask] = x[mask].cumsum(0)
    z[mask[:, 0]] *= 2
    rows, columns = torch.where(mask)
    return (
        x[mask], x[:, mask[0]], x[mask[:, 1], 1:], y, z, rows, columns, mask.nonzero(),
        x.masked_select(mask[0]), x.masked_scatter(mask, x.t() * 2), mask.count_nonzero(),
    )  # fmt: skip


@script
def repeats_and_distinct_values(x, n):
    codes = (x * n / 4).long()
    return (
        torch.unique(codes, return_inverse=True, return_counts=True),
        torch.unique(codes, return_inverse=True, dim=0),
        torch.unique_consecutive(codes, return_inverse=True, return_counts=True),
        torch.unique_consecutive(codes, return_counts=True, dim=0),
        x.repeat_interleave(codes[:, 0].abs(), 0), x.repeat_interleave(n),
        torch.repeat_interleave(codes[0].abs()),
    )  # fmt: skip


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 4, 2, batch_first=True, bidirectional=True)
        self.gru, self.rnn = nn.GRU(8, 2, bidirectional=True), nn.RNN(4, 2)

    def forward(self, x, n):
        lengths = (torch.arange(5) * n) % 3 + 1
        packed = pack_padded_sequence(x[..., None], lengths, True, enforce_sorted=False)
        packed, (_, memory) = self.lstm(packed)
        packed, last = self.gru(packed)
        packed = self.rnn(packed)[0]
        padded, found = pad_packed_sequence(packed, padding_value=-1.0)
        longer = pad_packed_sequence(packed, True, total_length=4)[0]
        return packed.data, packed.batch_sizes, padded, found, longer, memory, last


SCRIPTS["packed"] = Packed


@stateful
class Detector(nn.Module):
    """As Silero VAD, whose attributes get their shapes from the first chunk."""

    def __init__(self):
        super().__init__()
        self.cell, self.rates = nn.LSTMCell(5, 4), [8, 16]
        self.state, self.context = torch.zeros(0), torch.zeros(0)
        self.last_rate, self.last_batch = 0, 0

    def forward(self, x, rate: int):
        if rate not in self.rates:
            raise ValueError(f"the rates are {self.rates}")
        if (self.last_rate and self.last_rate != rate) or self.last_batch not in [0, len(x)]:
            self.state, self.context = torch.zeros(0), torch.zeros(0)
        if not len(self.context):
            self.context = torch.zeros(len(x), 2)
        x = torch.cat([self.context, x], 1)
        h, c = self.cell(x, (self.state[0], self.state[1]) if len(self.state) else None)
        self.state, self.context = torch.stack([h, c]), x[:, -2:]
        self.last_rate, self.last_batch = rate, len(x)
        return h


@stateful
class Averager(nn.Module):
    """It changes a buffer in place, a number, and a list, partly in a branch and a loop."""

    def __init__(self):
        super().__init__()
        self.register_buffer("ring", torch.ones(3, 3))
        self.calls, self.level, self.pair = 0, 0.5, [torch.zeros(3), torch.ones(3)]
        self.latest = torch.zeros(0)

    def forward(self, x, rate: int):
        self.ring[self.calls % 3] = x[0]
        self.calls += 1
        if bool(x[0, 0] > 0):
            self.level = self.level * 0.5 + float(x.mean())
        for i in range(self.calls % 3):
            self.pair[0] = self.pair[1] + x[i]
        self.pair[1] = self.pair[1] * 0.9
        self.latest = x[x > 0]
        return self.ring.mean(0) * self.level + self.pair[0] + self.latest.sum() * rate


class Gain:
    def __init__(self, factor: float):
        self.factor = factor


@stateful
class Leaky(nn.Module):
    """It replaces a tensor that it has changed in place, and holds a scripted object."""

    def __init__(self):
        super().__init__()
        self.level, self.gain = torch.ones(3), Gain(0.5)

    def forward(self, x, rate: int):
        self.level += x[0]
        self.level = self.level * self.gain.factor
        self.gain.factor *= 0.9
        return self.level * rate


@stateful
class Differences(nn.Module):
    """Only later runs read what the first one sets."""

    previous: Tensor | None

    def __init__(self):
        super().__init__()
        self.previous, self.is_first = None, True

    def forward(self, x, rate: int):
        if self.is_first:
            y = x
        else:
            previous = self.previous
            assert previous is not None
            y = x - previous
        self.previous, self.is_first = x, False
        return y * rate
