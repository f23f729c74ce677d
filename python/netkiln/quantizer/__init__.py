"""Makes a float program small: in int8 by calibration, or with its weights in blocks."""

from netkiln.quantizer.quantizing import quantize
