"""From kiln IR to an artifact: graph passes, kernels, legalization and the IREE call."""

from netkiln.pipelines.options import Options
from netkiln.pipelines.pipeline import STAGES, compile_program, lower, named_passes
from netkiln.pipelines.targets import Target
from netkiln.pipelines.vector_units import Precision
