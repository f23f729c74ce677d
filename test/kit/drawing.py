"""Seeded choices, from which the random graphs are made."""

import numpy as np


class Drawing:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, one_in):
        return not self.random.integers(one_in)

    def ints(self, low, high, count):
        return tuple(self.random.integers(low, high + 1, count).tolist())
