"""Makes a kernel an executable that IREE translates as it stands."""

import math
from functools import partial

from netkiln.artifact.record import Device
from netkiln.dialect.bindings import ir
from netkiln.pipelines.emit.control_flow import when
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.kernel import Executable, workgroup_id
from netkiln.pipelines.gpu.memory import Buffer, below
from netkiln.pipelines.gpu.output import Output
from netkiln.pipelines.gpu.workgroup import GpuKernel
from netkiln.support import is_fixed, maximum

_MOST_WORKGROUPS = 65_535  # along an axis, which is all that Vulkan promises
_SCHEDULED = (
    "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline "
    "workgroup_size = [{}, 1, 1]>"
)


def define(executable: Executable, symbol: str, device: Device, *, is_aligned: bool) -> None:
    kernel = executable.kernel
    assert isinstance(kernel, GpuKernel)
    jobs = math.prod(kernel.jobs) * kernel.is_used
    height = maximum(ceil_div(jobs, _MOST_WORKGROUPS), 1)
    width = ceil_div(jobs, height)
    with executable.defining(symbol, (width, height)) as function:
        scheduled = ir.Attribute.parse(_SCHEDULED.format(kernel.threads))
        function.attributes["translation_info"] = scheduled
        if kernel.resident and device == "cuda":  # or else ptxas may spill, to fit one more
            function.attributes["nvvm.minctasm"] = ir.Attribute.parse(f"{kernel.resident} : i32")
        arguments = executable.arguments(function, partial(Buffer, is_aligned=is_aligned), Output)
        job = workgroup_id(0) + (workgroup_id(1) * width if height != 1 else 0)
        with when(below(job, jobs, width) if is_fixed(jobs) else job < jobs):
            kernel.emit(*unravel(job, kernel.jobs), **arguments)
