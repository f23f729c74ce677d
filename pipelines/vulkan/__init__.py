"""What legalized IR needs before IREE turns it into SPIR-V."""

from netkiln.pipelines.vulkan.comparisons import compare_bits
from netkiln.pipelines.vulkan.division import refine_divisions
from netkiln.pipelines.vulkan.features import required_features, symbolic_loop_steps
from netkiln.pipelines.vulkan.loop_nests import separate_loop_nests
from netkiln.pipelines.vulkan.subnormals import emulate_subnormals
