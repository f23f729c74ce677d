"""How IREE spreads a kernel's jobs over threads."""

import math

from netkiln.artifact.record import LOCAL_MEMORY
from netkiln.dialect.bindings import arith, func, ir, llvm
from netkiln.dialect.walking import nested
from netkiln.pipelines.cpu.memory import Buffer, scratch_bytes
from netkiln.pipelines.cpu.output import Output
from netkiln.pipelines.cpu.subnormals import stop_flushing
from netkiln.pipelines.emit.control_flow import loop, when
from netkiln.pipelines.emit.indexing import ceil_div, unravel
from netkiln.pipelines.emit.kernel import Executable, workgroup_id
from netkiln.pipelines.emit.register import I64, Index, Register, index
from netkiln.support import maximum, minimum, require

_CLAIMED_AT_ONCE = 8  # by one of IREE's workers. So only every eighth that is launched has work.
_MOST_WORKGROUPS = 48
_LEAST_WORK = 100_000  # of a workgroup, in multiply-adds: a few microseconds
_WORK_PER_BYTE = 2


def define(executable: Executable, symbol: str, architecture: str) -> None:
    """A workgroup is one thread, which takes a run of jobs."""
    kernel, jobs = executable.kernel, math.prod(executable.kernel.jobs)
    work = executable.multiply_adds + _WORK_PER_BYTE * executable.bytes_touched
    workgroups = maximum(minimum(ceil_div(work, _LEAST_WORK), jobs, _MOST_WORKGROUPS), 1)
    launched = (workgroups - 1) * _CLAIMED_AT_ONCE + minimum(jobs, 1)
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
    fits = scratch_bytes(function.entry_block) <= LOCAL_MEMORY
    require(fits, f"the kernel {symbol} needs more memory than a thread has; compile it untuned")
    if executable.symbols:
        _hide_divisions(function)


def _hide_divisions(function: func.FuncOp) -> None:
    """LLVM will not step a pointer whose start has a divisor that might be 0.

    It would compute each address anew, and spill the microkernel's sums to make room for that.
    """
    for operation in list(nested(function)):
        divides = isinstance(operation, arith.DivUIOp | arith.RemUIOp)
        if divides and not isinstance(operation.rhs.owner, arith.ConstantOp):
            readers = [(use.owner, use.operand_number) for use in operation.result.uses]
            with ir.InsertionPoint.after(operation):
                word = Register(operation.result).convert(I64).handle
                same = llvm.InlineAsmOp(word.type, [word], "", "=r,0").result
                hidden = Register(same, I64).convert(None).handle
            for reader, number in readers:
                reader.operands[number] = hidden


def _shrinking_share(part: Index, parts: int, total: int) -> list[Index]:
    """The last parts are the smallest, so that threads finish together and none goes to sleep.

    None is empty, unless there are no jobs.
    """
    lefts, spare = (parts - part, parts - 1 - part), maximum(total - parts, 0)
    shares = (total - left - left * left * spare // parts**2 for left in lefts)
    return [index(end).maximum(0) for end in shares]
