"""Where the example's tensors lay in memory, as the file records it."""

import copy
from collections.abc import Mapping
from contextlib import suppress

from netkiln.dialect.strides import Strided
from netkiln.importers.aten.tensors import Memory, Tensor
from netkiln.importers.export.expressions import UnreadableError, size_of
from netkiln.importers.export.graph import TensorType
from netkiln.support import NetkilnError, require
from netkiln.support.sizes import strict_equality, typical


def is_dense(type: TensorType) -> bool:
    """Whether it certainly was contiguous."""
    with suppress(UnreadableError), strict_equality(False):
        return _strided(type, None).is_dense
    return False


def _strided(type: TensorType, symbols: Mapping[str, int] | None) -> Strided:
    require(len(type.sizes) == len(type.strides), "a tensor's strides do not fit its sizes")
    shape, strides = (tuple(size_of(n, symbols) for n in x) for x in (type.sizes, type.strides))
    return Strided(shape, strides, size_of(type.offset, symbols))


def memory_order(layout: Strided) -> list[int] | None:
    """The axes from the outermost, if the elements have neither gaps nor overlaps."""
    order = sorted(range(len(layout.shape)), key=lambda axis: -typical(layout.strides[axis]))
    with strict_equality(False):
        return order if layout.transposed(order).is_dense else None


class Layouts:
    def __init__(self, symbols: Mapping[str, int]) -> None:
        self._symbols = symbols
        self._types: dict[Tensor, TensorType] = {}
        self._owners: dict[Memory, tuple[Tensor, TensorType]] = {}  # the first tensor in each

    def note(self, x: Tensor, type: TensorType) -> None:
        self._types[x] = type
        self._owners.setdefault(x.memory, (copy.copy(x), type))

    def of(self, x: Tensor) -> Strided:
        require(x in self._types, f"the file does not give the strides of {x}")
        return _strided(self._types[x], self._symbols)

    def storage(self, x: Tensor) -> tuple[Tensor, int]:
        """A flat view of all the memory that `x` lies in, and its offset in PyTorch's storage."""
        self.of(x)
        owner, type = self._owners[x.memory]
        if (order := memory_order(layout := _strided(type, self._symbols))) is None:
            raise NetkilnError(f"{owner} has gaps in memory; export it as a contiguous tensor")
        return owner.permuted(order).reshaped([owner.spec.size], must_alias=True), layout.offset
