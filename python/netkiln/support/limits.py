"""Bounds on what a model may ask for, far above real ones. docs/limits.md states them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from netkiln.support import is_fixed, possibly
from netkiln.support.errors import NetkilnError

MOST_NODES = 200_000  # of a model, with its loops, functions and fragments expanded
MOST_OPS = 1_000_000  # that those nodes become
MOST_STEPS = 16_384  # of whatever is unrolled
MOST_NESTING = 64
MOST_AXES = 32
MOST_EXTENT = 2**31 - 1  # of an axis, along which positions are int32 in places
MOST_ELEMENTS = 2**36
MOST_COMPUTED_ELEMENTS = 2**28  # of a range, a fill or a table of positions, which take memory
MOST_ITEMS = 2**22  # of a list or a string in a model's own language
MOST_UNPACKED_BYTES = 16 << 30


def check_limit(count: float, most: int, what: str) -> None:
    if not possibly(count <= most):
        shown = f"{math.ceil(count):,}" if count < 10**18 else "far too many"
        raise NetkilnError(f"{shown} {what} exceed the limit of {most:,}")


def check_tensor(shape: Sequence[int]) -> None:
    check_limit(len(shape), MOST_AXES, "axes of a tensor")
    shape = [size for size in shape if is_fixed(size)]
    check_limit(max(shape, default=0), MOST_EXTENT, "cells along an axis")
    check_limit(_elements(shape), MOST_ELEMENTS, "elements in a tensor")


def check_computed(*sizes: float) -> None:
    """Comes before an array whose size a few numbers in the model decide."""
    check_limit(_elements(sizes), MOST_COMPUTED_ELEMENTS, "elements to compute while importing")


def _elements(sizes: Sequence[float]) -> float:
    """An empty axis does not excuse the others, since they get positions of their own."""
    return math.prod(max(size, 1) for size in sizes if is_fixed(size))


def unrolled(count: int) -> range:
    """The steps or pieces of one node, each of which takes ops of its own."""
    check_limit(count, MOST_STEPS, "unrolled steps or pieces")
    return range(count)


@contextmanager
def within_means(subject: object = "it") -> Iterator[None]:
    """Below the limits, a model can still be too much for this machine or for a library."""
    try:
        yield
    except MemoryError as error:
        raise NetkilnError(f"{subject} needs more memory than there is") from error
    except RecursionError:
        raise NetkilnError(f"{subject} is nested too deeply") from None
    except OverflowError as error:
        raise NetkilnError(f"{subject} has a number that is too large: {error}") from error
