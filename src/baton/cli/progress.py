"""A progress bar for a compilation. It shows only on a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from baton.compiler.observer import Observer

if TYPE_CHECKING:
    from baton.graph import Function


class _Bar(Observer):
    def __init__(self, progress: Progress, name: str) -> None:
        self._progress, self._task = progress, progress.add_task(f"reading {name}", total=None)

    def after_pass(self, name: str, function: Function) -> None:
        self._progress.update(self._task, description="optimising the graph")

    def before_compiling(self, done: int, total: int) -> None:
        self._progress.update(self._task, description="compiling kernels", completed=done, total=total)


@contextmanager
def progress_bar(name: str) -> Iterator[Observer]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        yield _Bar(progress, name)
