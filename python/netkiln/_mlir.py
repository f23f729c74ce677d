"""IREE's MLIR bindings, gathered so that an upgrade touches one place."""

from iree.compiler import ir, passmanager, rewrite
from iree.compiler.dialects import (
    affine,
    arith,
    builtin,
    cf,
    flow,
    func,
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

__all__ = [
    "affine",
    "arith",
    "builtin",
    "cf",
    "find_tool",
    "flow",
    "func",
    "ir",
    "linalg",
    "llvm",
    "math",
    "memref",
    "passmanager",
    "rewrite",
    "scf",
    "stream",
    "tensor",
    "util",
    "vector",
]
