"""Corrects what IREE assumes about the divisors of a dispatch's arguments.

Its analysis takes a negative constant for the unsigned number with those bits. So it holds `3n - 1`
to be a multiple of 3, and `-x` one of 2^64 - 1, and drops work from a GPU's dispatch accordingly.
Of such a divisor, only the powers of two are true.
"""

import re

from netkiln.dialect.bindings import ir, util
from netkiln.dialect.walking import nested


def keep_true_divisors(module: ir.Module) -> None:
    for operation in nested(module.operation):
        if isinstance(operation, util.AssumeIntOp):
            text = str(operation.assumptions)  # the bindings cannot open them
            corrected = re.sub(r"(?<=udiv = )\d+", lambda n: str(int(n[0]) & -int(n[0])), text)
            operation.assumptions = ir.Attribute.parse(corrected)
