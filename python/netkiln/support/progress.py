"""What a terminal shows during a long step. It leaves no trace, and a pipe gets nothing."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)

T = TypeVar("T")


@contextmanager
def showing(activity: str) -> Iterator[None]:
    with _display(activity) as progress:
        progress.add_task(activity, total=None)
        yield


@contextmanager
def counting(activity: str, items: Iterable[T], total: int) -> Iterator[Iterable[T]]:
    """Gives the items, and shows a bar that fills as they are taken."""
    with _display(activity, BarColumn(), MofNCompleteColumn()) as progress:
        yield progress.track(items, total)


@contextmanager
def _display(activity: str, *details: ProgressColumn) -> Iterator[Progress]:
    columns = SpinnerColumn(), TextColumn(activity, markup=False), *details, TimeElapsedColumn()
    # Redrawing seldom keeps it out of a benchmark's median.
    progress = Progress(
        *columns,
        console=Console(stderr=True),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
        disable=not (sys.stderr and sys.stderr.isatty()),
    )
    if progress.disable:  # stopping it would still print an empty line
        yield progress
    else:
        with progress:
            yield progress
