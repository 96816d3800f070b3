"""Shows long work on standard error, if that is a terminal, and leaves no trace when it is done."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def working(description: str, steps: int | None = None) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. Without `steps`, the bar pulses beside the time taken."""
    if not sys.stderr.isatty():
        yield lambda: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn(description), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=steps)
        yield lambda: bar.advance(task)
