"""What a terminal shows during a long step."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn


@contextmanager
def showing(activity: str) -> Iterator[None]:
    """It leaves no trace, and a pipe gets nothing."""
    if not sys.stderr.isatty():
        yield
        return
    columns = SpinnerColumn(), TextColumn(activity, markup=False), TimeElapsedColumn()
    # Redrawing seldom keeps it out of a benchmark's median.
    with Progress(
        *columns,
        console=Console(stderr=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
    ) as progress:
        progress.add_task(activity, total=None)
        yield
