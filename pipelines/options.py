"""What a compilation is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from netkiln.pipelines.targets import Precision, Target


@dataclass(frozen=True)
class Options:
    target: Target
    tuned: bool = True
    external_weights: bool = False
    winograd: bool = True
    input_layouts: Mapping[str, str] = field(default_factory=dict)
    output_layouts: Mapping[str, str] = field(default_factory=dict)
    precision: Precision = "f32"  # users cannot choose it until tensor cores have run on a GPU
    misaligned: frozenset[str] = frozenset()  # kernels whose tensors IREE puts at odd offsets
