"""A trace's summary as one self-contained HTML page."""

from __future__ import annotations

from collections import Counter
from html import escape
from pathlib import Path

from pycoll._trace.summary import Summary
from pycoll._util.files import head_of
from pycoll._util.text import format_seconds, round_nbytes

MOST_LINES = 20
_MAP_SIDE = 32  # more ranks than this share rows and columns
_HINT = "For the timeline, open the trace in Perfetto."  # every release's page has it
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430 }
body { max-width: 56em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; margin-bottom: 0; overflow-wrap: anywhere }
h2 { font-size: 1.1em; margin: 1.6em 0 .3em }
p { margin: .3em 0 }
.note { color: #566070 }
.verdict { font-size: 1.15em; font-weight: 600; margin: .8em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em .6em; text-align: right; white-space: nowrap }
.bars { width: 100% }
.bars th:first-child { text-align: left; padding-left: 0 }
.bars td:last-child { width: 55% }
.lines td:last-child { width: 25%; min-width: 6em }
.text { text-align: left }
.bar { display: flex; height: 1em }
.waiting { background: #e08a1e }
.moving { background: #2b6cb0 }
.computing { background: #2f855a }
.key { display: inline-block; width: .8em; height: .8em }
.scroll { overflow-x: auto }
.map td { border: 1px solid #dde2ea; font-size: .85em; min-width: 1em }
"""


def _bar(longest: float, **seconds: float) -> str:
    parts = (
        f'<div class="{k}" style="width:{100 * s / longest:.2f}%"></div>'
        for k, s in seconds.items()
    )
    return f'<td><div class="bar">{"".join(parts) if longest else ""}</div></td>'


def _calls(summary: Summary) -> str:
    shares = summary.shares
    longest = max([summary.computing, *(share.waiting + share.moving for _, share in shares)])
    rows = "".join(
        f"<tr><th>{escape(name)}</th><td>{share.calls:,}</td>"
        f"<td>{format_seconds(share.waiting)}</td><td>{format_seconds(share.moving)}</td>"
        f"{_bar(longest, waiting=share.waiting, moving=share.moving)}</tr>"
        for name, share in shares
    )
    if summary.computing:
        rows += (
            '<tr><th><span class="key computing"></span> computing</th><td></td>'
            f'<td colspan="2">{format_seconds(summary.computing)}</td>'
            f"{_bar(longest, computing=summary.computing)}</tr>"
        )
    heads = '<th>count</th><th><span class="key waiting"></span> waiting</th>'
    heads += '<th><span class="key moving"></span> moving</th>'
    return f'<table class="bars"><tr><th>call</th>{heads}<td></td></tr>{rows}</table>'


def _lines(summary: Summary) -> str:
    if not (lines := summary.by_line[:MOST_LINES]):
        return ""
    longest, rows = lines[0][1].waiting + lines[0][1].moving, []
    for line, share in lines:
        texts = "".join(f'<td class="text">{escape(text)}</td>' for text in line[1:])
        seconds = map(format_seconds, (share.waiting, share.moving))
        figures = "".join(
            f"<td>{each}</td>" for each in (f"{share.calls:,}", *seconds, share.latest)
        )
        bar = _bar(longest, waiting=share.waiting, moving=share.moving)
        rows.append(f"<tr><th>{escape(line.site)}</th>{texts}{figures}{bar}</tr>")
    heads = '<th>line</th><th class="text">call</th><th class="text">communicator</th>'
    heads += "<th>count</th><th>waiting</th><th>moving</th><th>late rank</th><td></td>"
    table = f'<table class="bars lines"><tr>{heads}</tr>{"".join(rows)}</table>'
    return f'<h2>By source line</h2><div class="scroll">{table}</div>'


def _lateness(summary: Summary) -> str:
    worst = sorted(summary.ranks, key=lambda rank: -summary.caused[rank])[:16]
    longest = max(summary.caused.values(), default=0)
    rows = "".join(
        f"<tr><th>rank {rank}</th><td>{format_seconds(summary.caused[rank])}</td>"
        f"{_bar(longest, waiting=summary.caused[rank])}</tr>"
        for rank in sorted(worst)
    )
    return f'<table class="bars">{rows}</table>'


def _traffic(summary: Summary) -> str:
    size = max(summary.ranks, default=0) + 1
    group = -(-size // _MAP_SIDE)
    firsts = range(0, size, group)
    cells: Counter[tuple[int, int]] = Counter()
    for (source, target), nbytes in summary.traffic.items():
        cells[source - source % group, target - target % group] += nbytes
    most = max(cells.values(), default=0) or 1

    def cell(source: int, target: int) -> str:
        nbytes = cells[source, target]
        text = round_nbytes(nbytes) if nbytes else ""
        shade = f"background:rgba(43,108,176,{nbytes / most:.2f})" + ";color:#fff" * (
            nbytes > 0.6 * most
        )
        title = f"{source} to {target}: {text or 0}"
        return f'<td style="{shade}" title="{title}">{text * (size <= 12)}</td>'

    head = "".join(f"<th>{first}</th>" for first in firsts)
    rows = "".join(f"<tr><th>{s}</th>{''.join(cell(s, t) for t in firsts)}</tr>" for s in firsts)
    table = f'<table class="map"><tr><th>from \\ to</th>{head}</tr>{rows}</table>'
    return f'<div class="scroll">{table}</div>'


def is_page(path: Path) -> bool:
    """Whether `render` made it."""
    return _HINT.encode() in head_of(path, 1 << 14)


def render(summary: Summary, title: str) -> str:
    notes = [f"{len(summary.ranks)} ranks, {format_seconds(summary.seconds)}.", *summary.caveats]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
<p class="note">{" ".join(notes)} {_HINT}</p>
<p class="verdict">{summary.verdict}</p>
<p>{escape(" ".join(summary.explanation))}</p>
<h2>Where the time went</h2>
<p class="note">Added up over the ranks. Waiting lasts until the last rank has entered a
collective, or until a message has been sent.</p>
{_calls(summary)}{_lines(summary)}
<h2>Waiting that each rank caused</h2>{_lateness(summary)}
<h2>Bytes from rank to rank</h2>{_traffic(summary)}
</html>
"""
