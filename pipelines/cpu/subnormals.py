"""Arithmetic with subnormal numbers on a CPU, which IREE's runtime sets to flush them to zero."""

from collections.abc import Callable
from typing import NamedTuple

from netkiln.dialect.bindings import ir, llvm


class _Switch(NamedTuple):
    """Assembly that keeps the earlier control word in `$0`."""

    off: str
    back: str
    also_changes: str = ""


def _through_stack(instructions: str) -> str:
    """MXCSR moves only through memory. The 128 bytes below the stack pointer may be in use."""
    return f"lea -136(%rsp), %rsp; {instructions}; ldmxcsr (%rsp); lea 136(%rsp), %rsp"


# RISC-V never flushes.
_SWITCHES = {
    "x86_64": _Switch(
        _through_stack("stmxcsr (%rsp); movq (%rsp), $0; andl $$~0x8040, (%rsp)"),
        _through_stack("movq $0, (%rsp)"),
        ",~{flags}",
    ),
    "aarch64": _Switch(
        "mrs $0, fpcr; bic x16, $0, #0x1000000; bic x16, x16, #0x80000; msr fpcr, x16",
        "msr fpcr, $0",
        ",~{x16}",
    ),
}


def stop_flushing(architecture: str) -> Callable[[], object]:
    """Returns what emits the way back, which is needed since the thread may be the caller's."""
    if (switch := _SWITCHES.get(architecture)) is None:
        return lambda: None
    # Loads and stores stay between the two, and so does the arithmetic that connects them.
    clobbered, word = "~{memory}" + switch.also_changes, ir.IntegerType.get_signless(64)
    saved = llvm.InlineAsmOp(word, [], switch.off, f"=&r,{clobbered}", has_side_effects=True).result
    return lambda: llvm.InlineAsmOp(
        None, [saved], switch.back, f"r,{clobbered}", has_side_effects=True
    )


def keep_subnormals_in(function: llvm.LLVMFuncOp, architecture: str) -> None:
    blocks = list(function.body)
    with ir.InsertionPoint.at_block_begin(blocks[0]):
        restore = stop_flushing(architecture)
    for *_, terminator in blocks:
        if isinstance(terminator, llvm.ReturnOp):
            with ir.InsertionPoint(terminator):
                restore()
