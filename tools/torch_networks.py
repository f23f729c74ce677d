"""The benchmark's PyTorch networks that no library has. Each is a function of its inputs."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, pixel_shuffle


class Network(nn.Module):  # type: ignore[misc]
    """Makes each layer when the function first reaches it, so that a network is written once."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Any:
        self.numbers = itertools.count()
        return self.function(self, *inputs)

    def layer(self, kind: type[nn.Module], *arguments: Any, **options: Any) -> nn.Module:
        if (number := next(self.numbers)) == len(self.layers):
            self.layers.append(kind(*arguments, **options))
        return self.layers[number]

    def conv(self, x: Tensor, channels: int, size: int = 1, stride: int = 1) -> Tensor:
        return self.layer(nn.Conv2d, x.shape[1], channels, size, stride, size // 2)(x)

    def normal_conv(self, x: Tensor, channels: int, size: int = 1, stride: int = 1) -> Tensor:
        y = self.conv(x, channels, size, stride)
        return self.layer(nn.BatchNorm2d, channels)(y)

    def linear(self, x: Tensor, channels: int) -> Tensor:
        return self.layer(nn.Linear, x.shape[-1], channels)(x)


def unet(net: Network, x: Tensor, *, base: int) -> Tensor:
    """Of Ronneberger et al., with padding and with bilinear steps up."""

    def twice(x: Tensor, channels: int) -> Tensor:
        return net.normal_conv(net.normal_conv(x, channels, 3).relu(), channels, 3).relu()

    def level(x: Tensor, channels: int) -> Tensor:
        x = twice(x, channels)
        if channels == 16 * base:
            return x
        below = interpolate(level(max_pool2d(x, 2), 2 * channels), None, 2, "bilinear")
        return twice(torch.cat([x, below], 1), channels)

    return net.conv(level(x, base), 2)


def espcn(net: Network, x: Tensor) -> Tensor:
    """Shi et al.'s super-resolution, by three."""
    for channels, size in (64, 5), (32, 3):
        x = net.conv(x, channels, size).tanh()
    return pixel_shuffle(net.conv(x, 9, 3), 3)


def yolo(net: Network, x: Tensor) -> Tensor:
    """YOLOv8n's layers. For each cell, it gives the distances to a box's sides, and 80 scores."""

    def silu(x: Tensor, channels: int, *window: int) -> Tensor:
        return nn.functional.silu(net.normal_conv(x, channels, *window))

    def c2f(x: Tensor, channels: int, shortcuts: int = 0) -> Tensor:
        half = channels // 2
        kept = [*silu(x, channels).split(half, 1)]
        for _ in range(max(shortcuts, 1)):
            y = silu(silu(kept[-1], half, 3), half, 3)
            kept.append(y + kept[-1] if shortcuts else y)
        return silu(torch.cat(kept, 1), channels)

    def head(x: Tensor, channels: int) -> Tensor:
        return net.conv(silu(silu(x, channels, 3), channels, 3), channels).flatten(2)

    maps = [silu(x, 16, 3, 2)]
    for channels, shortcuts in (32, 1), (64, 2), (128, 2), (256, 1):
        maps.append(c2f(silu(maps[-1], channels, 3, 2), channels, shortcuts))
    pools = itertools.accumulate(
        range(3), lambda x, _: max_pool2d(x, 5, 1, 2), initial=silu(maps[-1], 128)
    )
    maps = [*maps[2:4], silu(torch.cat([*pools], 1), 256)]
    for at in 1, 0:
        maps[at] = c2f(torch.cat([interpolate(maps[at + 1], None, 2), maps[at]], 1), 64 << at)
    for at in 1, 2:
        maps[at] = c2f(torch.cat([silu(maps[at - 1], 32 << at, 3, 2), maps[at]], 1), 64 << at)
    bins, scores = (torch.cat([head(x, channels) for x in maps], 2) for channels in (64, 80))
    distances = bins.unflatten(1, (4, 16)).softmax(2) * torch.linspace(0, 1, 16)[:, None]
    return torch.cat([distances.sum(2), scores.sigmoid()], 1)


def bilstm(net: Network, frames: Tensor) -> Tensor:
    layers = net.layer(nn.LSTM, frames.shape[-1], 256, 2, bidirectional=True)
    return net.linear(layers(frames)[0], 32)


def gru_step(net: Network, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    x = net.linear(frame, 128).relu()
    x, state = net.layer(nn.GRU, 128, 128, len(state))(x, state)
    return net.linear(x, frame.shape[-1]).sigmoid(), state


def settle_batch_norms(network: Network, batches: Iterable[torch.Tensor]) -> None:
    """They need statistics, or the values would dwindle from layer to layer."""
    for layer in network.eval().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
            layer.weight.fill_(0.5)  # or untrained layers would magnify each rounding
            layer.bias.normal_(0.15, 0.1)
    network(*batches)
