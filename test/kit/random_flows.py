"""Seeded graphs of selections, branches and loops, on matrices whose rows come and go."""

import random

import numpy as np

from netkiln.importers import compositions as c
from netkiln.importers.branching import Branches
from netkiln.importers.compositions import selection
from netkiln.importers.looping import Step, loop
from support import build_model


class RandomFlow:
    def __init__(self, seed):
        self.draw, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.width = self.draw.choice([3, 16, 40])
        x = self.matrix(self.draw.choice([1, 7, 70]))
        self.runs = [
            {"count": np.array(count), "holds": np.array(holds), "x": x + shift}
            for count, holds, shift in [(2, True, 0), (0, False, -9), (3, False, 9), (1, True, 0)]
        ]
        self.model = build_model(self.runs[0], self.define)

    def matrix(self, rows):
        return self.numbers.standard_normal((rows, self.width), "f")

    def define(self, b, count, holds, x):
        self.b, self.count, self.holds = b, count, holds
        values = self.block([x], 6, 0)
        return values[-1], b.reduce("sum", self.draw.choice(values), [0])

    def block(self, outer, length, depth):
        b, draw, values = self.b, self.draw, list(outer)

        def pick():
            return values[-1] if draw.random() < 0.6 else draw.choice(values)

        steps = [
            lambda: [b.tanh(b.matmul(pick(), b.constant(self.matrix(self.width) / 4)))],
            lambda: [b.softmax(pick(), draw.randrange(2)) - 0.01],
            lambda: [b.concat([pick(), pick()], 0)],
            lambda: [self.selected(pick())],
            lambda: [self.first_rows(pick())],
            lambda: [b.cumsum(pick()) / 8],
            lambda: self.branch(values, depth + 1),
            lambda: self.loop(values, pick, depth + 1),
        ]
        for _ in range(length):
            values += draw.choice(steps if depth < 2 else steps[:-2])()
        return values

    def selected(self, x):
        return selection.compress(self.b, x, c.pick(self.b, x, 1, 1) > 0.1, 0)

    def first_rows(self, x):
        return self.b.slice(x, 0, 0, selection.measured(self.b, self.count + 1, x.shape[0]))

    def branch(self, values, depth):
        b, results = self.b, []
        is_long = b.constant(values[-1].shape[0], np.int64) > 3
        branches = Branches(b, self.draw.choice([self.holds, ~self.holds, is_long]))
        for holds in True, False:
            with branches.arm(holds):
                results.append(self.block(values, self.draw.randrange(3), depth)[-1:])
        return branches.join(*results)

    def loop(self, values, pick, depth):
        b, draw = self.b, self.draw
        stops, stacks, length = draw.random() < 0.5, draw.random() < 0.5, draw.randint(1, 3)
        initial, seed = [pick() for _ in range(draw.randint(1, 2))], draw.random()

        def step(number, carried):
            draw.seed(seed)  # so that each call builds the same body
            inner = self.block([*values, *carried], length, depth)
            following = [draw.choice(inner[-3:]) for _ in carried]
            stacked = [b.reduce("sum", inner[-1], [0], keep=False) / 8] * stacks
            return Step(following, stacked, number < 1 if stops else None)

        count = draw.choice([self.count, 2])
        last, stacked = loop(b, step, initial, count=count, condition=self.holds if stops else None)
        return last + stacked
