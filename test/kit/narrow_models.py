"""Small models whose numbers are narrow: in blocks, in spare bits, or exact in halves."""

import numpy as np

from netkiln.dialect import Window, ops
from netkiln.dialect.blocks import Blocks
from netkiln.pipelines.passes.precision import LEAST_NARROWED
from random_layers import convolve
from support import SEED, build_model

PADDED = Window((3, 3), before=(1, 1), after=(1, 1))
CHANNELS_LAST = {"layout": "NHWC", "filter_layout": "HWIO"}


def products_in_blocks():
    """The model, its feeds, and the same products of the weights as NumPy decodes them."""
    random = np.random.default_rng(SEED)
    feeds = {
        "row": random.standard_normal((1, 320), "f"),
        "rows": random.standard_normal((2, 9, 72), "f"),
        "image": random.standard_normal((1, 6, 7, 48), "f"),
        "ids": random.integers(0, 150, (2, 3)),
    }

    def drawn(shape, bits, block, has_zeros, scale_dtype):
        *taps, depth, columns = shape
        per_block = *taps, -(-depth // block), columns
        scales = (random.standard_normal(per_block) / 2**bits / 8).astype(scale_dtype).astype("f")
        zeros = random.integers(0, 2**bits, per_block).astype("f") if has_zeros else None
        codes = random.integers(0, 2**bits, shape).astype("u1")
        return Blocks(codes, scales, zeros, len(shape) - 2, block, bits)

    weights = [
        drawn((320, 150), 4, 32, False, "f2"),
        drawn((320, 36), 8, 320, True, "f4"),
        drawn((72, 53), 4, 16, True, "f4"),
        drawn((2, 72, 40), 2, 48, False, "f2"),
        drawn((3, 3, 24, 44), 4, 24, False, "f2"),
        drawn((1, 1, 48, 96), 8, 32, False, "f2"),
    ]

    def decoded(b, blocks):
        def spread(x):
            return np.repeat(x, blocks.block, -2)[..., : blocks.codes.shape[-2], :]

        zeros = 2 ** (blocks.bits - 1) if blocks.zero_points is None else spread(blocks.zero_points)
        return b.constant((blocks.codes.astype("f") - zeros) * spread(blocks.scales))

    def model(emit):
        def define(b, row, rows, image, ids):
            tied, long, ragged, batched, grouped, pointwise = (emit(b, x) for x in weights)
            yield from (b.matmul(row, tied), b.gather(tied, ids, 1), b.matmul(row, long))
            yield from (b.clamp(b.matmul(rows, ragged) + 1, 0), b.gather(ragged, ids, 1))
            yield b.matmul(rows, batched)
            yield from (convolve(b, image, grouped, PADDED, 2), convolve(b, image, pointwise))

        return build_model(feeds, define)

    return model(lambda b, blocks: blocks.emit(b)), feeds, model(decoded)


def convolutions_with_spare_bits():
    """Their codes reach both ends of their range, and their weights' sums those of int8."""
    random, feeds, layers = np.random.default_rng(SEED), {}, []
    for bits, largest, shape, outputs, zero in [
        (6, 14, (1, 21, 22, 64), 70, 0),
        (6, 14, (2, 7, 7, 256), 256, 17),
        (7, 42, (1, 20, 19, 126), 128, 100),
        (6, 127, (1, 20, 19, 128), 128, 0),  # whose weights leave no room
    ]:
        feeds[f"x{len(feeds)}"] = random.choice([0, 1, 2**bits - 1], shape).astype("u1")
        filter = random.choice([-largest, 3, largest], (3, 3, shape[-1], outputs)).astype("i1")
        layers.append((filter, {"input_bits": bits, "input_zero_point": zero}))

    def define(b, *inputs):
        for x, (filter, fields) in zip(inputs, layers, strict=True):
            fields = {**fields, **CHANNELS_LAST, "window": PADDED, "weight_zero_points": (0,)}
            yield b.emit(ops.QuantizedConv(x, b.constant(filter), **fields))

    return build_model(feeds, define), feeds


def products_of_halves(half, channels=37, *, rounds_inputs=True):
    """The model, its feeds, and the outputs that rounding each product's factors must give."""
    random = np.random.default_rng(SEED)
    feeds = {"x": random.standard_normal((1, 9, 7, channels), "f")}
    shapes = (3, 3, 2 * channels, 50), (channels, 520), (1, 1, channels, 33)
    weights = [random.standard_normal(shape, "f") / 8 for shape in shapes]

    def model(rounded):
        def define(b, x):
            strided, matrix, pointwise = (rounded(b, b.constant(w)) for w in weights)
            joined = rounded(b, b.concat([x, b.abs(x)], -1))
            yield convolve(b, joined, strided, Window((3, 3), (3, 3), (), (1, 1), (0, 1)))
            yield b.softmax(b.matmul(rounded(b, x), matrix) + 1, -1)
            yield b.clamp(convolve(b, rounded(b, x), pointwise), 0)

        return build_model(feeds, define)

    def to_half(b, x):
        is_stored_narrow = x.constant is not None and x.size >= LEAST_NARROWED
        return b.cast(b.cast(x, half), "f") if rounds_inputs or is_stored_narrow else x

    return model(lambda b, x: x), feeds, model(to_half).evaluate(feeds)
