"""What every other package builds on. The words that most modules need are exported here."""

from netkiln.support.dtypes import (
    Array,
    DType,
    Kind,
    bits_of,
    is_float,
    is_half,
    is_integer,
    kind_of,
)
from netkiln.support.errors import NetkilnError, concerning, quoted, require, require_all
from netkiln.support.sizes import is_fixed, maximum, minimum, possibly, provably
from netkiln.support.specs import Shape, TensorSpec
