"""The table of `netkiln bench --profile`."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from netkiln.runtime.profiling import KernelTime
from netkiln.support import quoted

_MOST_NODES = 4
_PIPE_WIDTH = 1000


def print_profile(times: Sequence[KernelTime]) -> None:
    total = sum(time.seconds for time in times)
    numbers = (Column(name, justify="right") for name in ("ms", "%", "calls", "GFLOP/s", "GB/s"))
    kernels, nodes = (Column(name, overflow="fold") for name in ("kernel", "nodes"))
    table = Table(*numbers, kernels, nodes, box=None, pad_edge=False)
    for name, calls, seconds, note in times:
        amounts = 2 * note.multiply_adds, note.bytes
        table.add_row(
            f"{seconds * 1000:.3f}",
            f"{100 * seconds / (total or 1):.1f}",
            str(calls),
            *(f"{n * calls / seconds / 1e9:.1f}" if n and seconds else "" for n in amounts),
            Text(name),
            Text(quoted(note.nodes, _MOST_NODES) if note.nodes else ""),
        )
    console = Console()
    console.print(table) if console.is_terminal else Console(width=_PIPE_WIDTH).print(table)
    print(f"{total * 1000:.3f} ms in kernels, with those that run at once added up")
