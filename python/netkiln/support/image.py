"""How a camera's frame becomes a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netkiln.support.dtypes import Array
from netkiln.support.errors import NetkilnError, require

_COLORS = "BGR"  # sorted
_BRIGHTEST = 255
_LEAST_MEAN_IN_BYTES = 16


@dataclass(frozen=True, init=False)
class Image:
    """An input that the artifact takes as uint8 NHWC, and turns into `(x / 255 - mean) / std`.

    Args:
        mean: One number, or one for each of the model's channels, in the model's order.
        std: Likewise.
        order: The frame's channels, such as "BGR" or "RGBA". A and X stand for a byte to ignore.
            Without it, the frame has the model's own channels, however many those are.
        model_order: The model's channels, which matter only beside an `order`.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    order: str | None
    model_order: str

    def __init__(
        self,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        *,
        order: str | None = None,
        model_order: str = "RGB",
    ) -> None:
        means, deviations = _numbers("mean", mean), _numbers("std", std)
        require(
            min(means) < _LEAST_MEAN_IN_BYTES,
            f"an image's mean is subtracted from x / 255, but {mean!r} looks like bytes; "
            "divide the mean and the std by 255",
        )
        require(all(x > 0 for x in deviations), f"an image's std must be above 0, not {std!r}")
        require(
            _letters(model_order) == _COLORS,
            f"an image's model_order must be such as 'RGB' or 'BGR', not {model_order!r:.40}",
        )
        require(
            order is None or _letters(order) in (_COLORS, f"A{_COLORS}", f"{_COLORS}X"),
            f"an image's order must be such as 'RGB', 'BGR' or 'BGRA', not {order!r:.40}",
        )
        require(
            order or model_order == "RGB",
            f"model_order={model_order!r} needs the frame's order too, such as order='RGB'",
        )
        vars(self).update(mean=means, std=deviations, order=order, model_order=model_order)

    def prepare(self, frames: Array) -> Array:
        """What the artifact computes, up to rounding, as float32 with the channels still last."""
        given = np.asarray(frames)
        require(
            given.ndim >= 3 and given.shape[-1] == len(self.order or range(given.shape[-1])),
            f"a frame's axes are height, width and {self.order or 'channels'}, not {given.shape}",
        )
        picks = self.picks(len(_COLORS) if self.order else given.shape[-1])
        scale, shift = self.scale_and_shift(len(picks))
        return np.asarray(given[..., picks] * scale + shift, np.float32)

    def picks(self, channels: int) -> list[int]:
        """Where in a pixel of the frame each of the model's channels lies."""
        if self.order is None:
            return list(range(channels))
        require(channels == len(_COLORS), f"an order is for 3 channels, and it has {channels}")
        return [self.order.index(color) for color in self.model_order]

    def scale_and_shift(self, channels: int) -> tuple[list[float], list[float]]:
        """By channel, so that the input is `x * scale + shift`."""
        for name, numbers in ("mean", self.mean), ("std", self.std):
            require(
                len(numbers) in (1, channels),
                f"it has {channels} channels, but {len(numbers)} numbers for its {name}",
            )
        mean, std = (np.broadcast_to(x, channels) for x in (self.mean, self.std))
        return (1 / (_BRIGHTEST * std)).tolist(), (-mean / std).tolist()


def _letters(order: object) -> str:
    return "".join(sorted(order)) if isinstance(order, str) else ""


def _numbers(name: str, given: float | Sequence[float]) -> tuple[float, ...]:
    problem = f"an image's {name} must be a finite number or a list of them, not {given!r:.60}"
    try:
        numbers = np.atleast_1d(np.squeeze(np.asarray(given, np.float64)))
    except (TypeError, ValueError) as error:
        raise NetkilnError(problem) from error
    require(numbers.ndim == 1 and numbers.size and np.isfinite(numbers).all(), problem)
    return tuple(numbers.tolist())
