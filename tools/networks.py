"""Well-known image classifiers as Caffe2 nets with seeded weights. They end at their logits."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from caffe2_writer import Caffe2Writer

IMAGE_SHAPE = (3, 224, 224)
_CLASSES = 1000


class Map(NamedTuple):
    blob: str
    channels: int


class Layers(Caffe2Writer):
    def __init__(self) -> None:
        super().__init__()
        self._random = np.random.default_rng(0)

    def drawn(self, low: float, high: float, *shape: int) -> str:
        return self.weight(self._random.uniform(low, high, shape).astype(np.float32))

    def _filter(self, outputs: int, *shape: int) -> tuple[str, str]:
        bound = math.sqrt(6 / math.prod(shape))
        return self.drawn(-bound, bound, outputs, *shape), self.drawn(-0.1, 0.1, outputs)

    def each(self, type: str, x: Map, *others: str, **arguments: Any) -> Map:
        """An operator that keeps the number of channels."""
        return Map(self.op(type, x.blob, *others, **arguments), x.channels)

    def relu(self, x: Map) -> Map:
        return self.each("Relu", x)

    def norm(self, x: Map) -> Map:
        ranges = (0.6, 1), (-0.1, 0.1), (-0.1, 0.1), (0.6, 1)
        statistics = (self.drawn(*bounds, x.channels) for bounds in ranges)
        return self.each("SpatialBN", x, *statistics, is_test=1)

    def conv(self, x: Map, channels: int, size: int = 1, stride: int = 1, group: int = 1) -> Map:
        weights = self._filter(channels, x.channels // group, size, size)
        window = {"kernel": size, "stride": stride, "pad": size // 2}
        return self.each("Conv", x, *weights, group=group, **window)._replace(channels=channels)

    def conv_relu(self, x: Map, channels: int, size: int = 1, stride: int = 1) -> Map:
        return self.relu(self.conv(x, channels, size, stride))

    def conv_norm(self, x: Map, channels: int, *window: int, group: int = 1) -> Map:
        size, stride = (*window, 1, 1)[:2]
        return self.norm(self.conv(x, channels, size, stride, group))

    def pool(self, x: Map, kind: str = "Max", size: int = 3, stride: int = 2, pad: int = 1) -> Map:
        return self.each(f"{kind}Pool", x, kernel=size, stride=stride, pad=pad)

    def concat(self, *parts: Map) -> Map:
        name = f"concat{len(self.predict.op)}"
        self.op("Concat", *(part.blob for part in parts), out=[name, f"{name}_sizes"])
        return Map(name, sum(part.channels for part in parts))

    def global_pool(self, x: Map) -> Map:
        return self.each("AveragePool", x, global_pooling=1)

    def classify(self, x: Map) -> str:
        return self.op("FC", self.global_pool(x).blob, *self._filter(_CLASSES, x.channels))


def _resnet(net: Layers, x: Map, depths: list[int], *, bottleneck: bool) -> str:
    x = net.pool(net.relu(net.conv_norm(x, 64, 7, 2)))
    for stage, depth in enumerate(depths):
        for block in range(depth):
            width, stride = 64 << stage, 2 if stage and not block else 1
            y = net.relu(net.conv_norm(x, width)) if bottleneck else x
            y = net.relu(net.conv_norm(y, width, 3, stride))
            y = net.conv_norm(y, 4 * width) if bottleneck else net.conv_norm(y, width, 3)
            shortcut = x if x.channels == y.channels else net.conv_norm(x, y.channels, 1, stride)
            x = net.relu(net.each("Sum", y, shortcut.blob))
    return net.classify(x)


def _mobilenet_v2(net: Layers, x: Map) -> str:
    def activated(x: Map, channels: int, *window: int, group: int = 1) -> Map:
        return net.each("Clip", net.conv_norm(x, channels, *window, group=group), min=0.0, max=6.0)

    x = net.conv_norm(activated(activated(x, 32, 3, 2), 32, 3, group=32), 16)
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for channels, depth, stride in stages:
        for block in range(depth):
            wide = 6 * x.channels
            y = activated(activated(x, wide), wide, 3, 1 if block else stride, group=wide)
            y = net.conv_norm(y, channels)
            x = net.each("Sum", y, x.blob) if block else y
    return net.classify(activated(x, 1280))


def _squeezenet(net: Layers, x: Map) -> str:
    x = net.conv_relu(x, 64, 3, 2)
    for widths in (16, 16), (32, 32), (48, 48, 64, 64):
        x = net.pool(x, pad=0)
        for width in widths:
            x = net.conv_relu(x, width)
            x = net.concat(net.conv_relu(x, 4 * width), net.conv_relu(x, 4 * width, 3))
    return net.global_pool(net.conv_relu(x, _CLASSES)).blob


def _shufflenet(net: Layers, x: Map) -> str:
    x = net.pool(net.relu(net.conv_norm(x, 24, 3, 2)))
    for channels, depth in (136, 4), (272, 8), (544, 4):
        for block in range(depth):
            added, width = channels if block else channels - x.channels, 4 * -(-channels // 16)
            y = net.each("ChannelShuffle", net.relu(net.conv_norm(x, width, group=4)), group=4)
            y = net.conv_norm(y, width, 3, 1 if block else 2, group=width)
            y = net.conv_norm(y, added, group=4)
            y = net.each("Sum", y, x.blob) if block else net.concat(y, net.pool(x, "Average"))
            x = net.relu(y)
    return net.classify(x)


_INCEPTION_STAGES = (
    [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
)


def _inception_v1(net: Layers, x: Map) -> str:
    def lrn(x: Map) -> Map:
        return net.each("LRN", x, size=5, alpha=1e-4, beta=0.75, bias=1.0)

    x = lrn(net.pool(net.conv_relu(x, 64, 7, 2)))
    x = lrn(net.conv_relu(net.conv_relu(x, 64), 192, 3))
    for modules in _INCEPTION_STAGES:
        x = net.pool(x)
        for one, before_three, three, before_five, five, pooled in modules:
            x = net.concat(
                net.conv_relu(x, one),
                net.conv_relu(net.conv_relu(x, before_three), three, 3),
                net.conv_relu(net.conv_relu(x, before_five), five, 5),
                net.conv_relu(net.pool(x, stride=1), pooled),
            )
    return net.classify(x)


def _densenet121(net: Layers, x: Map) -> str:
    def preactivated(x: Map, channels: int, size: int = 1) -> Map:
        return net.conv(net.relu(net.norm(x)), channels, size)

    x = net.pool(net.relu(net.conv_norm(x, 64, 7, 2)))
    for stage, depth in enumerate([6, 12, 24, 16]):
        if stage:
            x = net.pool(preactivated(x, x.channels // 2), "Average", size=2, pad=0)
        for _ in range(depth):
            x = net.concat(x, preactivated(preactivated(x, 128), 32, 3))
    return net.classify(net.relu(net.norm(x)))


NETWORKS: dict[str, Callable[[Layers, Map], str]] = {
    "resnet50": lambda net, x: _resnet(net, x, [3, 4, 6, 3], bottleneck=True),
    "resnet18": lambda net, x: _resnet(net, x, [2, 2, 2, 2], bottleneck=False),
    "mobilenet_v2": _mobilenet_v2,
    "squeezenet": _squeezenet,
    "shufflenet": _shufflenet,
    "inception_v1": _inception_v1,
    "densenet121": _densenet121,
}


def build_network(name: str) -> tuple[Layers, str]:
    """The net, whose input is `data`, and the name of its logits."""
    net = Layers()
    return net, NETWORKS[name](net, Map("data", IMAGE_SHAPE[0]))
