"""Generated vector kernels for the ops that dominate a network's time on a CPU."""

from netkiln.pipelines.kernels.outlining import select_kernels

__all__ = ["select_kernels"]
