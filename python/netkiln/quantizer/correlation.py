"""How a layer's inputs vary together, which says how one weight can make up for another's rounding.

The covariance of a window is taken to be that of its channels times that of its taps, and a tap's
correlation with another to fall by a fixed factor with each step between them.
"""

import numpy as np

from netkiln.dialect import ops
from netkiln.quantizer.layers import Layer
from netkiln.support import Array

_RUN = 256  # channels. Those of different runs count as independent, which bounds the cost.
_MOST_ROWS = 1024  # of one sample
_MOST_CORRELATION = 0.97
_DAMPING = 0.01


class Correlations:
    """It keeps sums, and no sample."""

    def __init__(self, layer: Layer, means: Array, factors: Array) -> None:
        """The input's channels have these means, and are about as large as the `factors`."""
        _, self._depth, self._groups, _ = layer.matrices.shape
        self._axes = layer.op.window.axes if isinstance(layer.op, ops.Conv) else ()
        self._means, self._factors = means.astype(np.float32), factors.astype(np.float32)
        self._runs = -(-self._depth // _RUN)
        self._size = -(-self._depth // self._runs)
        self._products = np.zeros((self._groups, self._runs, self._size, self._size), np.float32)
        self._rows = 0
        self._lagged = np.zeros((len(self._axes), 2))  # products with a neighbour, and with itself

    def observe(self, input: Array) -> None:
        x = (input - self._means) / self._factors
        rows = x.reshape(-1, x.shape[-1])
        rows = self.in_runs(rows[:: len(rows) // _MOST_ROWS | 1].T)
        self._products += rows @ rows.swapaxes(-1, -2)
        self._rows += rows.shape[-1]
        for at, axis in enumerate(self._axes):
            if axis.size > 1 and (lines := np.moveaxis(x[0], at, 0))[axis.dilation :].size:
                pairs = lines[axis.dilation :], lines[: -axis.dilation]
                self._lagged[at] += [(pairs[0] * other).sum() for other in reversed(pairs)]

    def in_runs(self, by_channel: Array) -> Array:
        """From [channel, column] to [group, run, channel, column], with zeros at the end."""
        grouped = by_channel.reshape(self._groups, self._depth, -1)
        padded = np.pad(grouped, [(0, 0), (0, self._runs * self._size - self._depth), (0, 0)])
        return padded.reshape(self._groups, self._runs, self._size, -1)

    def of_channels(self, scales: Array) -> Array:
        """The covariance of codes with these scales, as [group, run, channel, channel]."""
        units = self.in_runs(self._factors / scales)
        covariance = self._products * (units * units.swapaxes(-1, -2) / max(self._rows, 1))
        # The fewer the rows, the less their correlations can be trusted.
        variance = np.einsum("grcc->gr", covariance, dtype=np.float64)[..., None, None] / self._size
        damping = variance * (_DAMPING + self._size / max(self._rows, 1) / 4) + 1 / 12
        return np.asarray(covariance + damping * np.eye(self._size))

    def of_taps(self) -> Array:
        covariance: Array = np.ones((1, 1))
        for axis, (lagged, squares) in zip(self._axes, self._lagged, strict=True):
            step = np.clip(lagged / squares if squares else 0, 0, _MOST_CORRELATION)
            taps = np.arange(axis.size)
            covariance = np.kron(covariance, step ** np.abs(taps - taps[:, None]))
        return covariance
