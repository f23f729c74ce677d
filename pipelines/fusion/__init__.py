"""Forms groups of ops, and replaces each by a call of a back end's kernel."""

from netkiln.pipelines.fusion.outlining import select_kernels

__all__ = ["select_kernels"]
