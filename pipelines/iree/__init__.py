"""The call to IREE's compiler, and what netkiln changes in the code that it generates."""

from netkiln.pipelines.iree.compiler import run_compiler
from netkiln.pipelines.iree.gpu_kernels import MisalignedError
