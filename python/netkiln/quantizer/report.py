"""What a quantization did, and what it cost."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

FLOAT = "float"
_COSTLIEST = 5


class Layer(NamedTuple):
    node: str
    form: str  # "int8", "8-bit weights", "4-bit weights" or "float"
    cost: float | None  # the largest output error if this layer alone is quantized


@dataclass(frozen=True)
class Quantization:
    """An error is a root mean square, as a share of the float output's standard deviation."""

    layers: tuple[Layer, ...]  # the costliest first, if they were measured
    errors: dict[str, float]  # by output, on the samples that were held out
    held_out: int
    tolerance: float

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
