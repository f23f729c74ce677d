"""What a quantization did, and what it cost."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

FLOAT, INT8 = "float", "int8"
_COSTLIEST = 5


class QuantizedLayer(NamedTuple):
    node: str
    form: str  # such as "int8", "4-bit weights" or "float"
    cost: float | None  # the largest output error if this layer alone is quantized


@dataclass(frozen=True)
class Quantization:
    """An error is a root mean square, as a share of the float output's standard deviation."""

    layers: tuple[QuantizedLayer, ...]  # the costliest first, if they were measured
    errors: dict[str, float]  # by output, on the samples that were held out
    held_out: int
    tolerance: float

    @property
    def rounding_noise(self) -> float:
        """About how far two right computations differ, once a code has rounded the other way."""
        has_codes = any(layer.form.startswith(INT8) for layer in self.layers)
        return 2 * max(filter(math.isfinite, [0, *self.errors.values()])) if has_codes else 0

    def __str__(self) -> str:
        forms = Counter(layer.form for layer in self.layers).most_common()
        lines = [f"layers: {', '.join(f'{count} in {form}' for form, count in forms)}"]
        if not self.errors:
            return "\n".join([*lines, "error: not measured, since there were no samples"])
        lines.append(
            f"error on {self.held_out} held-out sample(s), with a tolerance of {self.tolerance:g}:"
        )
        lines += (f"  {error:.4f}  output {name!r}" for name, error in self.errors.items())
        lines.append("the layers that cost most, each quantized alone:")
        for rank, (node, form, cost) in enumerate(self.layers):
            if rank < _COSTLIEST or form == FLOAT:
                lines.append(f"  {cost:.4f}  {node!r}{', left in float' * (form == FLOAT)}")
        return "\n".join(lines)
