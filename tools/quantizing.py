"""Quantizes an ONNX model as ONNX Runtime's users do."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from onnxruntime import quantization

from netkiln.support import Array


class _Calibration:
    def __init__(self, samples: Iterable[Mapping[str, Array]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, Array] | None:
        return next(self._samples, None)


def quantize_statically(
    floats: Path, codes: Path, samples: Iterable[Mapping[str, Array]], leaving: Sequence[str] = ()
) -> None:
    """In QDQ form, with unsigned activations, and signed weights per channel."""
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(
        floats, codes, _Calibration(samples), nodes_to_exclude=list(leaving), **options
    )
