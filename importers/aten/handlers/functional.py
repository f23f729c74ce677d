"""What stands for views, and for writes through them, in a graph without mutation."""

from typing import Any

from netkiln.importers.aten.arguments import CONTIGUOUS_FORMAT
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Tensor

_VIEWS = (
    "alias detach diagonal expand narrow permute select slice split split_with_sizes squeeze t "
    "transpose unbind unfold unsqueeze view view_as_complex view_as_real"
)


@handles(" ".join(f"{view}_copy" for view in _VIEWS.split()))
def copy_of_view(b: AtenBuilder, x: Tensor | ComplexTensor, *view: Any) -> Any:
    def copied(part: Any) -> Any:
        return call(b, "clone", [part, CONTIGUOUS_FORMAT])

    viewed = call(b, b.operator.removesuffix("_copy"), [x, *view])
    return list(map(copied, viewed)) if isinstance(viewed, list) else copied(viewed)


@handles("diagonal_scatter select_scatter slice_scatter")
def with_view_replaced(b: AtenBuilder, x: Tensor | ComplexTensor, source: Any, *view: Any) -> Any:
    kind, duplicate = b.operator.removesuffix("_scatter"), call(b, "clone", [x])
    call(b, "copy_", [call(b, kind, [duplicate, *view]), source])
    return duplicate
