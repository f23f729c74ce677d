"""What a compilation is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

from netkiln.pipelines.targets import Precision, Target
from netkiln.support.errors import require, require_choice


@dataclass(frozen=True)
class Options:
    target: Target
    tuned: bool = True
    external_weights: bool = False
    winograd: bool = True
    input_layouts: Mapping[str, str] = field(default_factory=dict)
    output_layouts: Mapping[str, str] = field(default_factory=dict)
    precision: Precision = "f32"  # of the factors of float32 products with weights
    misaligned: frozenset[str] = frozenset()  # kernels whose tensors IREE puts at odd offsets

    def __post_init__(self) -> None:
        require_choice(self.precision, get_args(Precision), "precision")
        has_tensor_cores = self.tuned and self.target.gpu and self.target.gpu.has_tensor_cores
        require(
            self.precision == "f32" or has_tensor_cores,
            f"precision {self.precision!r} needs the generated kernels of the target 'cuda', or of "
            "'cuda:sm_80' or later",
        )
