"""Generated kernels for CUDA and Vulkan.

They rest on barriers alone, and never on the threads of a subgroup running in step. Only the
tensor cores' instruction, which is CUDA's, involves a whole warp.
"""

from netkiln.pipelines.gpu import selection
from netkiln.pipelines.gpu.back_end import GpuBackEnd, limit_tensors
