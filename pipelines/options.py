"""What a compilation is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from netkiln.pipelines.targets import Target
from netkiln.pipelines.vector_units import Precision
from netkiln.support.image import Image


@dataclass(frozen=True)
class Options:
    target: Target
    tuned: bool = True
    external_weights: bool = False
    winograd: bool = True
    input_layouts: Mapping[str, str] = field(default_factory=dict)
    output_layouts: Mapping[str, str] = field(default_factory=dict)
    precision: Precision = "f32"  # of the factors of float32 products with weights
    images: Mapping[str, Image] = field(default_factory=dict)
    misaligned: frozenset[str] = frozenset()  # kernels whose tensors IREE puts at odd offsets

    @property
    def multiplies_halves(self) -> bool:
        """Whether the kernels have an instruction for products in this precision."""
        unit, gpu = self.target.vectors, self.target.gpu
        on_cpu = unit is not None and self.precision in dict(unit.half_products)
        on_gpu = gpu is not None and gpu.has_tensor_cores and self.precision != "f32"
        return bool(self.tuned and (on_cpu or on_gpu))
