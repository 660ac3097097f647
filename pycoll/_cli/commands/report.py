"""`pycoll report`: where a traced job's time went, and which rank was late."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pycoll._cli import console
from pycoll._trace import chrome, leftovers, page, reading, summary
from pycoll._util.files import replacing, require_writable
from pycoll._util.text import format_seconds, round_nbytes
from pycoll.errors import ConfigError

_MAP_SIDE = 12  # with more ranks, the busiest links are listed instead of a matrix of traffic


def _page_path(options: argparse.Namespace) -> Path | None:
    html: Path | None = options.trace.with_suffix(".html") if options.html is True else options.html
    if html:
        if os.path.realpath(html) == os.path.realpath(options.trace):
            raise ConfigError(f"the page would overwrite the trace {html}")
        if options.html is True and os.path.lexists(html) and not page.is_page(html):
            raise ConfigError(f"{html} is not a page that pycoll wrote; name one: --html FILE")
        require_writable(html)
    return html


def _load(trace: Path) -> summary.Summary:
    """From the parts that a job has left, if they are the latest word, or else from the trace."""
    with leftovers.opened(trace) as found:
        if found and found.damaged:
            named = ", ".join(found.damaged[:8]) + ", ..." * (len(found.damaged) > 8)
            folder = found.folder.path
            if not found.parts and not trace.exists():
                raise ConfigError(f"{folder} has only parts that are empty or damaged: {named}")
            print(f"Passed over empty or damaged parts in {folder}: {named}.")
        if not found or not found.parts:
            return reading.load(trace)
        if not found.is_running:
            is_trace = chrome.is_trace(target := Path(os.path.realpath(trace)))
            if is_trace and target.stat().st_mtime_ns > found.modified_ns:
                print(f"Passed over the parts in {found.folder.path}: the trace is newer.")
                return reading.load(trace)
            if _recover(trace, found, is_trace):
                return reading.load(trace)
    return _load_aside(found)  # without the folder's lock, for which a failing rank would wait


def _recover(trace: Path, found: leftovers.Leftovers, is_trace: bool) -> bool:
    """Make the trace of a job that has ended, unless that would cost the user a file."""
    try:
        if not is_trace and (trace.is_symlink() or (trace.exists() and trace.stat().st_size)):
            raise ConfigError(f"{trace} is not a trace; move it to have one made")
        require_writable(trace)
    except ConfigError as error:
        print(f"Read the parts in {found.folder.path}, and left them: {error}.")
        return False
    chrome.write(trace, found.parts, found.is_complete)
    leftovers.clear(found.folder, found.job)
    print(f"Made {trace} from the parts that its job left.")
    return True


def _load_aside(found: leftovers.Leftovers) -> summary.Summary:
    """This changes neither the parts nor the trace."""
    with tempfile.TemporaryDirectory(prefix="pycoll-report-") as folder:
        chrome.write(path := Path(folder, "trace.json"), found.parts, found.is_complete)
        return replace(reading.load(path), is_running=found.is_running)


def _report(options: argparse.Namespace) -> int:
    html, found = _page_path(options), _load(options.trace)
    injected = f", with {format_seconds(found.injected)} injected in all" * bool(found.injected)
    print(
        f"{len(found.ranks)} ranks, {format_seconds(found.seconds)}{injected}.",
        *found.caveats,
        end="\n\n",
    )
    console.print_table(
        ["call", "count", "waiting for a late rank", "moving bytes"],
        (
            [name, f"{s.calls:,}", format_seconds(s.waiting), format_seconds(s.moving)]
            for name, s in found.shares
        ),
    )
    if lines := found.by_line:
        print()
        console.print_table(
            ["line", "call", "communicator", "count", "waiting", "moving bytes", "late rank"],
            (
                [*line, f"{s.calls:,}", *map(format_seconds, (s.waiting, s.moving)), s.latest]
                for line, s in lines[: page.MOST_LINES]
            ),
            left=(0, 1, 2),
        )
        print(end=f"and {len(lines) - page.MOST_LINES:,} more\n" * (len(lines) > page.MOST_LINES))
    print(f"\nTimes are added up over the ranks.{found.computing_note} {found.verdict}")
    print(*found.explanation, "", sep="\n")
    if len(found.ranks) <= _MAP_SIDE:
        rows = [
            [str(a), *(round_nbytes(n) if (n := found.traffic[a, b]) else "" for b in found.ranks)]
            for a in found.ranks
        ]
        console.print_table(["from \\ to", *map(str, found.ranks)], rows)
    else:
        rows = [[str(a), str(b), round_nbytes(n)] for (a, b), n in found.traffic.most_common(10)]
        console.print_table(["from", "to", "busiest links"], rows)
    if html:
        with replacing(html, follow=options.html is not True) as file:
            file.write(page.render(found, options.trace.name))
        print(f"\nWrote {html}.")
    return 0


def main(argv: Sequence[str], prog: str) -> int:
    example = "Example: pycoll report run.json --html"
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog=example, allow_abbrev=False)
    parser.add_argument("trace", type=Path)
    page_help = "also write a page, by default beside the trace"
    parser.add_argument("--html", type=Path, nargs="?", const=True, metavar="FILE", help=page_help)
    return console.run_here(parser, argv, _report)
