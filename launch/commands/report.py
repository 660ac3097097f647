"""`pycoll report`: where a traced job's time went, and which rank was late."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from pycoll._trace import page, recording, summary
from pycoll._util.files import replacing, require_writable
from pycoll._util.text import format_seconds, round_nbytes
from pycoll.bench import console
from pycoll.errors import ConfigError

_MAP_SIDE = 12  # with more ranks, the busiest links are listed instead of a matrix of traffic


def _report(options: argparse.Namespace) -> int:
    html = options.trace.with_suffix(".html") if options.html is True else options.html
    if html:
        require_writable(html)
        if html.resolve() == options.trace.resolve():
            raise ConfigError(f"the page would overwrite the trace {html}")
    is_written, damaged = recording.recover(options.trace)
    folder, named = recording.parts_folder(options.trace), ", ".join(damaged[:8])
    named += ", ..." * (len(damaged) > 8)
    if is_written:
        print(f"Made {options.trace} from the parts that its job left.")
    if damaged and not options.trace.exists():
        raise ConfigError(f"{folder} has only parts that are empty or damaged: {named}")
    if damaged:
        print(f"Passed over empty or damaged parts in {folder}: {named}.")
    found = summary.load(options.trace)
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
    print(f"\nTimes are added up over the ranks.{found.computing_note} {found.verdict}\n")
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
        with replacing(html) as file:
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
