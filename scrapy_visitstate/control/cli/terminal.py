"""All output. Text from the web is masked and escaped here, and is never read as markup."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from ...common.masking import masked
from ...common.text import printable
from ...stores.backend import Backend

_LONGEST_TEXT = 4000
#: Lines in a pipe or a file are not wrapped.
_PIPE_WIDTH = 100_000
_STYLES = {
    "busy": "green",
    "ready": "green",
    "running": "green",
    "frozen": "cyan",
    "broken": "yellow",
    "throttled": "magenta",
    "failing": "bright_red",
    "banned": "red",
    "silent": "yellow",
    "purged": "red",
}

Cell = str | int | None


class Terminal:
    def __init__(self, *, shows_progress: bool = True) -> None:
        self._shows_progress = shows_progress
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._out = _Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
        self._err = _Console(stderr=True)

    def write(self, line: str) -> None:
        """Write a line as it is. It must be safe already, as JSON is."""
        sys.stdout.write(f"{line}\n")

    def write_all(self, lines: Iterable[str]) -> None:
        """Write many lines, masked and escaped. It is much quicker than ``say``."""
        sys.stdout.writelines(f"{printable(masked(line), sys.maxsize)}\n" for line in lines)

    def say(self, line: str = "", style: str = "") -> None:
        self._out.print(_text(line, style), soft_wrap=True)

    def say_there_are_more(self) -> None:
        self.say("There are more. --limit 0 shows all.", "dim")

    def warn(self, line: str) -> None:
        self._err.print(_text(line), soft_wrap=True)

    def tell_of_migration(self, backend: Backend) -> None:
        """Say so if this command migrates the job, since that cannot be undone."""
        notice = f"Migrated {backend.name} to this release's format. Older releases now refuse it."
        backend.migrated.add(lambda: self.warn(notice))

    def facts(self, facts: Iterable[tuple[str, Cell]]) -> None:
        """Print names beside their values, without those that have no value."""
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True)
        table.add_column(overflow="fold")
        for name, value in facts:
            if value not in (None, ""):
                table.add_row(_text(name), _cell(value))
        self._out.print(table)

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
        """Print a table, without the columns that have no values."""
        shown = [n for n in range(len(headings)) if any(row[n] not in (None, "") for row in rows)]
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for n in shown:
            is_number = any(isinstance(row[n], int) for row in rows)
            fits = all(len(str(row[n])) <= self._out.width // 2 for row in rows)
            justify: JustifyMethod = "right" if is_number else "left"
            table.add_column(headings[n], justify=justify, overflow="fold", no_wrap=n == 0 and fits)
        for row in rows:
            table.add_row(*(_cell(row[n]) for n in shown))
        self._out.print(table)

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yield a function that advances a bar. It is drawn only on a terminal."""
        if not (self._shows_progress and self._err.is_terminal):
            yield lambda _: None
            return
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = "{task.description}", BarColumn(), "{task.fields[done]}", TimeElapsedColumn()
        with Progress(*columns, console=self._err, transient=True, redirect_stdout=False) as bar:
            task, done = bar.add_task(label, total=total, done=""), 0

            def advance(count: int) -> None:
                nonlocal done
                done += count
                bar.update(task, completed=done, done=f"{done:,}")

            yield advance


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit as if from an error.


def local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(masked(text), _LONGEST_TEXT), style)


def _cell(value: Cell) -> Text:
    if isinstance(value, int):
        return Text(f"{value:,}")
    return _text(value or "", _STYLES.get((value or "").rpartition(", ")[2], ""))
