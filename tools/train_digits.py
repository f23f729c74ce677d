"""Trains the classifier in examples/digits, and saves it as a Caffe2 pair. Needs scikit-learn."""

import json
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

from caffe2_writer import Caffe2Writer
from netkiln.support import Array

_FOLDER = Path(__file__).parent.parent / "examples" / "digits"
_CHANNELS, _HELD_OUT = 16, 400
_EPOCHS, _BATCH, _RATE = 60, 32, 0.1
_BRIGHTEST = 16


def gradients(parameters: list[Array], images: Array, labels: Array) -> list[Array]:
    """Of the cross-entropy after a 3x3 convolution, a ReLU, a 2x2 max pool and a dense layer."""
    filters, filter_bias, dense, dense_bias = parameters
    padded = np.pad(images[:, 0] / _BRIGHTEST, [(0, 0), (1, 1), (1, 1)])
    patches = sliding_window_view(padded, (3, 3), axis=(1, 2))
    maps = np.einsum("nhwij,cij->nchw", patches, filters[:, 0]) + filter_bias[:, None, None]
    cells = np.maximum(maps, 0).reshape(len(images), _CHANNELS, 4, 2, 4, 2)
    pooled = cells.max((3, 5), keepdims=True)
    features = pooled.reshape(len(images), -1)
    powers = np.exp(features @ dense.T + dense_bias)

    d_logits = (powers / powers.sum(1, keepdims=True) - np.eye(10)[labels]) / len(images)
    d_cells = (d_logits @ dense).reshape(pooled.shape) * (cells == pooled) * (cells > 0)
    d_maps = d_cells.reshape(maps.shape)
    d_filters = np.einsum("nchw,nhwij->cij", d_maps, patches)[:, None]
    return [d_filters, d_maps.sum((0, 2, 3)), d_logits.T @ features, d_logits.sum(0)]


def train(images: Array, labels: Array, random: np.random.Generator) -> list[Array]:
    shapes = (_CHANNELS, 1, 3, 3), (_CHANNELS,), (10, 16 * _CHANNELS), (10,)
    parameters = [0.1 * random.standard_normal(shape) for shape in shapes]
    for _ in range(_EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // _BATCH):
            steps = gradients(parameters, images[batch], labels[batch])
            parameters = [p - _RATE * step for p, step in zip(parameters, steps, strict=True)]
    return parameters


def save(parameters: list[Array]) -> None:
    net, names = Caffe2Writer(), ("conv_w", "conv_b", "fc_w", "fc_b")
    weights = [net.weight(p.astype("f"), name) for p, name in zip(parameters, names, strict=True)]
    x = net.op("Scale", "image", out="scaled", scale=1 / _BRIGHTEST)
    x = net.op("Relu", net.op("Conv", x, *weights[:2], out="conv", kernel=3, pad=1), out="conv")
    x = net.op("MaxPool", x, out="pool", kernel=2, stride=2)
    x = net.op("FC", x, *weights[2:], out="logits")
    net.save(_FOLDER, net.op("Softmax", x, out="probabilities"))
    (_FOLDER / "value_info.json").write_text(json.dumps({"image": [1, [1, 1, 8, 8]]}) + "\n")


def main() -> None:
    digits, random = load_digits(), np.random.default_rng(0)
    images, labels = digits.images[:, None].astype(np.uint8), digits.target.astype(np.uint8)
    held_out, seen = np.split(random.permutation(len(images)), [_HELD_OUT])
    save(train(images[seen], labels[seen], random))
    np.savez_compressed(_FOLDER / "held_out.npz", images=images[held_out], labels=labels[held_out])


if __name__ == "__main__":
    main()
