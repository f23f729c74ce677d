"""What legalized IR needs before IREE turns it into SPIR-V."""

from netkiln.pipelines.vulkan.division import refine_divisions
from netkiln.pipelines.vulkan.features import required_features
from netkiln.pipelines.vulkan.loop_nests import separate_loop_nests

__all__ = ["refine_divisions", "required_features", "separate_loop_nests"]
