"""The standard's formulas, cell by cell, for what no runtime gets right."""

import itertools
import math
from dataclasses import dataclass

import numpy as np


def at(x, position, border):
    """The last axes of `x` at a position, which may lie beyond the edges. None is ignored."""
    inside = []
    for i, n in zip(position, x.shape[x.ndim - len(position) :], strict=True):
        if not 0 <= i < n:
            if border in ("constant", "ignore"):
                return None if border == "ignore" else 0 * x[..., *[0] * len(position)]
            mode = {"replicate": "edge", "reflect": "reflect", "reflect-even": "symmetric"}[border]
            i = np.pad(np.arange(n), abs(i) + 1, mode)[i + abs(i) + 1]
        inside.append(i)
    return x[..., *inside]


@dataclass
class Window:
    size: list
    padding: list
    stride: list
    dilation: list
    border: str

    def __str__(self):
        steps = f"stride = {self.stride}, dilation = {self.dilation}"
        return f"border = '{self.border}', padding = {self.padding}, {steps}"

    @property
    def _axes(self):
        return zip(self.size, self.padding, self.stride, self.dilation, strict=True)

    def positions(self, image):
        pairs = zip(image, self._axes, strict=True)
        return tuple((n + sum(p) - (k - 1) * d - 1) // s + 1 for n, (k, p, s, d) in pairs)

    def cells(self, position):
        """Each tap, and the cell that it reads."""
        for tap in np.ndindex(*self.size):
            axes = zip(position, tap, self._axes, strict=True)
            yield tap, tuple(i * s + j * d - p[0] for i, j, (_, p, s, d) in axes)

    def sources(self, cell):
        """Each tap that reads a cell, and the position from which it does."""
        for tap in np.ndindex(*self.size):
            axes = zip(cell, tap, self._axes, strict=True)
            parts = [divmod(i + p[0] - j * d, s) for i, j, (_, p, s, d) in axes]
            if not any(rest for _, rest in parts):
                yield tap, tuple(position for position, _ in parts)


def _tabulated(shape, cell, dtype=np.float32):
    """`cell` may return leading axes."""
    cells = np.array([cell(position) for position in np.ndindex(*shape)], dtype)
    return np.moveaxis(cells, 0, -1).reshape(cells.shape[1:] + tuple(shape))


def pool(reduce, x, window):
    def cell(position):
        values = (at(x, cell, window.border) for _, cell in window.cells(position))
        return reduce([value for value in values if value is not None])

    return _tabulated(window.positions(x.shape), cell)


def argmax_pool(x, window):
    def cell(position):
        values = (at(x, cell, window.border) for _, cell in window.cells(position))
        return np.argmax([-np.inf if value is None else value for value in values])

    return _tabulated(window.positions(x.shape), cell, np.int32)


def sample(x, index, window):
    def cell(position):
        return at(x, list(window.cells(position))[index[position]][1], window.border) or 0

    return _tabulated(index.shape, cell)


def desample(x, index, window, shape):
    y = np.zeros(shape, np.float32)
    for position in np.ndindex(*x.shape):
        _, cell = list(window.cells(position))[index[position]]
        if all(0 <= i < n for i, n in zip(cell, shape, strict=True)):
            y[cell] += x[position]
    return y


def debox(x, window, shape):
    return _tabulated(
        shape, lambda cell: sum(at(x, i, window.border) or 0 for _, i in window.sources(cell))
    )


def _products(x, matrices, taps, border):
    total = np.zeros((len(x), matrices.shape[1]))
    for tap, position in taps:
        if (pixel := at(x, position, border)) is not None:
            total += pixel @ matrices[..., *tap]
    return total


def conv(x, weights, window):
    return _tabulated(
        window.positions(x.shape[2:]),
        lambda i: _products(x, weights.swapaxes(0, 1), window.cells(i), window.border),
    )


def deconv(x, weights, window, image):
    return _tabulated(image, lambda i: _products(x, weights, window.sources(i), window.border))


def _crops(x, rois, images):
    for roi, image in zip(rois.astype(int), images, strict=True):
        yield x[image, :, *itertools.starmap(slice, roi.reshape(2, -1).T)]


def roi_pool(reduce, x, rois, images, size):
    """For regions with whole corners."""

    def pooled(crop):
        def cell(position):
            axes = zip(position, crop.shape[1:], size, strict=True)
            spans = (slice(n // k * i, n // k * i + math.ceil(n / k)) for i, n, k in axes)
            return reduce(crop[:, *spans].reshape(len(crop), -1), axis=1)

        return _tabulated(size, cell)

    return np.stack([pooled(crop) for crop in _crops(x, rois, images)])


def roi_resample(x, rois, images, size, method):
    """For regions with whole corners."""

    def resized(line, count):
        i, n = np.arange(count), len(line)
        places = {
            "symmetric": (i + 0.5) * n / count - 0.5,
            "asymmetric": i * n / count,
            "aligned": np.linspace(0, n - 1, count),
        }
        return np.interp(places[method], np.arange(n), line)

    results = []
    for crop in _crops(x, rois, images):
        for axis, count in enumerate(size, 1):
            crop = np.apply_along_axis(resized, axis, crop, count)
        results.append(crop)
    return np.float32(results)
