"""How IREE spreads a kernel's jobs over threads."""

import math

from netkiln.pipelines.cpu.memory import Buffer
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.subnormals import stop_flushing
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.kernel import Executable, workgroup_id
from netkiln.pipelines.emit.register import Index
from netkiln.support import maximum, minimum

_CLAIMED_AT_ONCE = 8  # by one of IREE's workers. So only every eighth that is launched has work.
_MOST_WORKGROUPS = 48
_LEAST_WORK = 100_000  # of a workgroup, in multiply-adds: a few microseconds
_WORK_PER_BYTE = 2


def define(executable: Executable, symbol: str, architecture: str) -> None:
    """A workgroup is one thread, which takes a run of jobs."""
    kernel, jobs = executable.kernel, math.prod(executable.kernel.jobs)
    work = executable.multiply_adds + _WORK_PER_BYTE * executable.bytes_touched
    workgroups = maximum(minimum(ceil_div(work, _LEAST_WORK), jobs, _MOST_WORKGROUPS), 1)
    launched = (workgroups - 1) * _CLAIMED_AT_ONCE + 1
    with executable.defining(symbol, (launched, 1)) as function:
        arguments = executable.arguments(
            function, Buffer.bound, lambda steps, reads, result: Output(steps, reads, result.row)
        )
        launch = workgroup_id(0)
        with when((launch % _CLAIMED_AT_ONCE).equals(0)):
            resume_flushing = stop_flushing(architecture)
            start, stop = _shrinking_share(launch // _CLAIMED_AT_ONCE, workgroups, jobs)
            for job in loop(stop, start=start):
                kernel.emit(*unravel(job, kernel.jobs), **arguments)
            resume_flushing()


def _shrinking_share(part: Index, parts: int, total: int) -> list[Index]:
    """The last parts are the smallest, so that threads finish together and none goes to sleep."""
    lefts = parts - part, parts - 1 - part
    return [total - left * left * total // parts**2 for left in lefts]
