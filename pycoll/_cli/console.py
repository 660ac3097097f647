"""What the commands share: tables, progress, plots, and arguments that every rank parses."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import io
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from pycoll._system import platform, procfs
from pycoll._util.files import replacing, require_writable
from pycoll._util.text import parse_nbytes
from pycoll.errors import ConfigError, Error
from pycoll.transport.mpi.library import MPI

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")
_PLOT_FORMATS = (".png", ".svg", ".pdf")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,), gap: int = 3
) -> None:
    """Columns are aligned right, but for those in `left`. No text is taken for markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0))
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index in left else "right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=400).print(table)


def print_wrapped(text: str, start: str = "") -> None:
    """To 80 columns."""
    indent = " " * (len(start) + 2)
    print(textwrap.fill(text, 80, initial_indent=start, subsequent_indent=indent))


def with_progress(items: Sequence[T], label: Callable[[T], str], show: bool) -> Iterator[T]:
    """Redrawn only between items, since a drawing thread would disturb what is being timed."""
    console = Console(stderr=True, force_terminal=(show and _on_terminal()) or None)
    hidden = not (show and console.is_terminal)
    console.quiet = hidden  # or rich 13 ends even a disabled bar with an empty line
    with Progress(console=console, auto_refresh=False, transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=len(items))
        for done, item in enumerate(items):
            bar.update(task, description=f"{label(item):<26}", completed=done, refresh=True)
            yield item


def _on_terminal() -> bool:
    """A launcher gives its ranks pipes, so ask where the launcher's own output goes."""
    pid = os.getpid()
    with contextlib.suppress(OSError):
        for _ in range(2):  # some put a proxy in between
            pid = procfs.stat(pid).parent
            process = Path("/proc", str(pid))
            if process.joinpath("comm").read_text().startswith(("mpi", "prterun", "orterun")):
                return str(process.joinpath("fd/2").readlink()).startswith(("/dev/pts", "/dev/tty"))
    return sys.stderr.isatty()


def argument(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Make argparse show the parser's own message."""

    def checked(text: str) -> T:
        try:
            return parse(text)
        except (ValueError, TypeError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def listing(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    def parse_all(text: str) -> list[T]:
        items = [parse(item.strip()) for item in text.split(",") if item.strip()]
        if not items:
            raise ValueError("the list is empty")
        return items

    return argument(parse_all)


@argument
def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a positive whole number")
    return int(text)


nbytes = argument(parse_nbytes)


def require_plottable(path: Path) -> None:
    require_writable(path)
    if path.suffix.lower() not in _PLOT_FORMATS:
        raise ConfigError(f"cannot plot to {path}: its name must end in {', '.join(_PLOT_FORMATS)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise ConfigError("plots need matplotlib: pip install matplotlib")


@contextlib.contextmanager
def plotting(path: Path, **options: Any) -> Iterator[Figure]:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained", **options)
    yield figure
    with replacing(path, binary=True) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def run_on_ranks(
    parser: argparse.ArgumentParser,
    argv: Sequence[str] | None,
    work: Callable[[argparse.Namespace], int],
) -> int:
    """Run a command that every rank runs. Only rank 0 shows help and mistakes."""
    first = not platform.launched_rank()
    with contextlib.ExitStack() as quiet:
        if not first:
            quiet.enter_context(contextlib.redirect_stdout(io.StringIO()))
            quiet.enter_context(contextlib.redirect_stderr(io.StringIO()))
        try:
            options = parser.parse_args(argv)
        except SystemExit as stop:
            return int(stop.code or 0) if first else 0  # or the launcher may cut rank 0 short
    try:
        return work(options)
    except Error as error:
        if type(error) not in (Error, ConfigError):
            raise
        if first:
            print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2 if first else 0


def run_here(
    parser: argparse.ArgumentParser,
    argv: Sequence[str] | None,
    work: Callable[[argparse.Namespace], int],
) -> int:
    """Run a command that needs no launcher."""
    try:
        return work(parser.parse_args(argv))
    except (Error, ValueError, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 2


def on_rank_zero(check: Callable[[], object]) -> None:
    """Run a check of rank 0's files, and raise its `ConfigError` on every rank."""
    problem = None
    if MPI.COMM_WORLD.rank == 0:
        try:
            check()
        except ConfigError as error:
            problem = str(error)
    if problem := MPI.COMM_WORLD.bcast(problem):
        raise ConfigError(problem)
