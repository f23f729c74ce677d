"""IREE's MLIR bindings, gathered so that an upgrade touches one place."""

import sys
from types import ModuleType

from iree.compiler import ir, passmanager, rewrite
from iree.compiler.dialects import (
    affine,
    arith,
    builtin,
    cf,
    flow,
    func,
    gpu,
    hal,
    linalg,
    llvm,
    math,
    memref,
    scf,
    stream,
    tensor,
    util,
    vector,
)
from iree.compiler.tools.binaries import find_tool

# The bindings search the disk for a module of each op's dialect, again and again if it has none.
sys.modules.setdefault("iree.compiler.dialects.kiln", ModuleType("kiln"))
