"""Seeded nests of branches and loops on square matrices."""

import random

import numpy as np

from netkiln.dialect import ops
from netkiln.dialect.ops.control import COUNTER
from support import build_model


def branch(b, condition, then, otherwise):
    return b.emit_all(ops.If(condition, b.region(then), b.region(otherwise)))


def repeat(b, count, initial, body, conditional=False):
    region = b.region(body, COUNTER, *(value.spec for value in initial))
    return b.emit_all(ops.Loop(count, tuple(initial), region, conditional))


class RandomNest:
    def __init__(self, seed):
        self.draw, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.size = self.draw.choice([5, 40, 72])
        self.feeds = {"count": np.int64(3), "holds": np.array(True), "x": self.matrix()}
        self.model = build_model(self.feeds, self.define)

    def matrix(self):
        return self.numbers.standard_normal((self.size,) * 2, "f") / self.size**0.5

    def define(self, b, count, holds, x):
        self.b, self.count, self.holds = b, count, holds
        values = self.block([x, b.sin(x)], 7, 0)
        return b.tanh(values[-1] + values[-2]), b.matmul(self.draw.choice(values), x)

    def block(self, outer, length, depth):
        b, draw, values = self.b, self.draw, list(outer)

        def pick():
            return values[-1] if draw.random() < 0.5 else draw.choice(values)

        steps = [
            *[lambda: [b.matmul(pick(), pick())]] * 2,
            lambda: [b.tanh(pick())],
            lambda: [b.transpose(pick(), (1, 0)) - pick()],
            lambda: [b.softmax(pick(), draw.randrange(2))],
            lambda: [b.constant(self.matrix())],
            lambda: [b.slice(b.concat([pick(), pick()], 1), 1, 3, self.size + 3)],
            lambda: self.branch(values, depth + 1),
            lambda: self.loop(values, pick, depth + 1, conditional=False),
            lambda: self.loop(values, pick, depth + 1, conditional=True),
        ]
        for _ in range(length):
            values += draw.choice(steps if depth < 2 else steps[:-3])()
        return values

    def branch(self, values, depth):
        draw, results = self.draw, self.draw.randint(1, 2)
        return branch(
            self.b,
            draw.choice([self.holds, ~self.holds]),
            lambda: self.block(values, draw.randrange(4), depth)[-results:],
            lambda: [draw.choice(inner) for inner in [self.block(values, 3, depth)] * results],
        )

    def loop(self, values, pick, depth, conditional):
        draw, results = self.draw, self.draw.randint(1, 3)

        def step(number, *carried):
            inner = self.block([*values, *carried[conditional:]], draw.randint(1, 4), depth)
            return [number < 1] * conditional + [draw.choice(inner[-4:]) for _ in range(results)]

        count = draw.choice([self.count, self.b.constant(3, np.int64)])
        initial = [self.holds] * conditional + [pick() for _ in range(results)]
        return repeat(self.b, count, initial, step, conditional)[conditional:]
