"""Generated vector kernels for the ops that dominate a network's time on a CPU."""

from netkiln.pipelines.cpu import selection
from netkiln.pipelines.cpu.back_end import CpuBackEnd
