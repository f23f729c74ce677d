"""Lets PyTorch read an archive that names torchvision's operators, without torchvision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_POOLED = (
    "Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width"
)
# Even one that has no handler is here, so that it is refused by name like any other.
_SCHEMAS = {
    "nms": "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    "box_iou_rotated": "(Tensor boxes1, Tensor boxes2) -> Tensor",
    "roi_align": f"({_POOLED}, int sampling_ratio, bool aligned) -> Tensor",
    "roi_pool": f"({_POOLED}) -> (Tensor, Tensor)",
    "ps_roi_align": f"({_POOLED}, int sampling_ratio) -> (Tensor, Tensor)",
    "ps_roi_pool": f"({_POOLED}) -> (Tensor, Tensor)",
    "deform_conv2d": "(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
    "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
    "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor",
}


@contextmanager
def torchvision_declared(torch: Any) -> Iterator[None]:
    """The declarations are withdrawn again, or a later `import torchvision` would clash."""
    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        for name, schema in _SCHEMAS.items():
            if not torch._C._jit_get_schemas_for_operator(f"torchvision::{name}"):
                library.define(name + schema)
        yield
