"""Draws the manual's picture of each collective: `python tools/manual/pictures.py`.

A picture shows what three ranks hold before and after the call. It has no background, and its
colours read on a light page and on a dark one.
"""

from pathlib import Path
from xml.sax.saxutils import escape

FOLDER = Path(__file__).resolve().parents[2] / "docs/pictures"

# Ranks are separated by "|". A cell is "colour:text", and a bare word is a remark.
# The colour says where a value came from: rank 0, 1 or 2, several ranks (+), or nowhere (-).
FILLS = {"0": "#9ecbff", "1": "#ffcf8b", "2": "#9be0b0", "+": "#dcbcf7", "-": "#d5d9de"}
RAGGED = "0:1 0:2 | 1:3 | 2:4 2:5"
ONE_EACH = "0:1 0:10 | 1:2 1:20 | 2:3 2:30"
OBJECTS = "0:a | 1:b | 2:c"
FIVE = "0:1 0:2 1:3 2:4 2:5"
PICTURES = {
    "scatter": ("0:1 0:2 0:3 0:4 0:5 | None | None", "0:1 0:2 | 0:3 0:4 | 0:5"),
    "gather": (RAGGED, f"{FIVE} | None | None"),
    "allgather": (RAGGED, f"{FIVE} | {FIVE} | {FIVE}"),
    "bcast": ("0:1 0:2 0:3 | None | None", "0:1 0:2 0:3 | 0:1 0:2 0:3 | 0:1 0:2 0:3"),
    "alltoall": (
        "0:1 0:2 0:3 | 1:4 1:5 1:6 | 2:7 2:8 2:9",
        "0:1 1:4 2:7 | 0:2 1:5 2:8 | 0:3 1:6 2:9",
    ),
    "barrier": ("0:in waits | 1:in waits | late", "0:out | 1:out | 2:out"),
    "share": ("0:1 0:2 0:3 | None | None", "0:1 0:2 0:3 | the_same_memory | the_same_memory"),
    "reduce": (ONE_EACH, "+:6 +:60 | None | None"),
    "allreduce": (ONE_EACH, "+:6 +:60 | +:6 +:60 | +:6 +:60"),
    "scan": (ONE_EACH, "0:1 0:10 | +:3 +:30 | +:6 +:60"),
    "exscan": (ONE_EACH, "-:0 -:0 | 0:1 0:10 | +:3 +:30"),
    "reduce_scatter": ("0:1 0:2 0:3 | 1:1 1:2 1:3 | 2:1 2:2 2:3", "+:3 | +:6 | +:9"),
    "sum": (RAGGED, "+:15 | +:15 | +:15"),
    "cumsum": (RAGGED, "0:1 0:3 | +:6 | +:10 +:15"),
    "offset": ("0:5 | 1:3 | 2:2", "-:0 of +:10 | 0:5 of +:10 | +:8 of +:10"),
    "argmin": ("0:7 | 1:2 | 2:9", " | ".join(["1:2 on_rank_1"] * 3)),
    "argmax": ("0:7 | 1:2 | 2:9", " | ".join(["2:9 on_rank_2"] * 3)),
    "halo": (
        "-: 0:1 0:2 -: | -: 1:3 1:4 -: | -: 2:5 2:6 -:",
        "-: 0:1 0:2 1:3 | 0:2 1:3 1:4 2:5 | 1:4 2:5 2:6 -:",
    ),
    "forward": (
        "0:a 0:b needs_5,_2 | 1:c 1:d needs_0 | 2:e 2:f needs_0,_3",
        "2:f 1:c | 0:a | 0:a 1:d",
    ),
    "reverse": (
        "0:1 0:2 for_5,_2 | 1:3 for_0 | 2:4 2:5 for_0,_3",
        "+:7 -:0 | 0:2 2:5 | -:0 0:1",
    ),
    "exchange": (
        "0:a to_1 0:b to_2 | nothing | 2:c to_1",
        "nothing | 0:a from_0 2:c from_2 | 0:b from_0",
    ),
    "bcast_object": ("0:a | None | None", "0:a | 0:a | 0:a"),
    "scatter_object": ("0:a 0:b 0:c | None | None", "0:a | 0:b | 0:c"),
    "gather_object": (OBJECTS, "0:a 1:b 2:c | None | None"),
    "allgather_object": (OBJECTS, "0:a 1:b 2:c | 0:a 1:b 2:c | 0:a 1:b 2:c"),
    "alltoall_object": (
        "0:a 0:b 0:c | 1:d 1:e 1:f | 2:g 2:h 2:i",
        "0:a 1:d 2:g | 0:b 1:e 2:h | 0:c 1:f 2:i",
    ),
    "reduce_object": (OBJECTS, "+:abc | None | None"),
    "allreduce_object": (OBJECTS, "+:abc | +:abc | +:abc"),
    "scan_object": (OBJECTS, "0:a | +:ab | +:abc"),
    "exscan_object": (OBJECTS, "None | 0:a | +:ab"),
}

GREY, INK = "#79828d", "#1b1f24"
CELL, ROW, LETTER, TOP, LEFT, ARROW = 32, 28, 7, 20, 50, 48  # in pixels


def text(x: int, y: int, words: str, colour: str = GREY, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}">{escape(words)}</text>'


def side(title: str, ranks: str, left: int) -> tuple[list[str], int]:
    """The shapes of one half of a picture, and their right edge."""
    shapes, right = [text(left, 12, title)], left + LETTER * len(title)
    for rank, row in enumerate(ranks.split("|")):
        x, y = left, TOP + ROW * rank
        for item in row.split():
            colour, is_cell, label = item.partition(":")
            if is_cell:
                box = f'x="{x}" y="{y}" width="{CELL - 2}" height="{ROW - 4}" rx="3"'
                shapes.append(f'<rect {box} fill="{FILLS[colour]}"/>')
                shapes.append(text(x + CELL // 2 - 1, y + 17, label, INK, "middle"))
                x += CELL
            else:
                shapes.append(text(x + 2, y + 17, item.replace("_", " ")))
                x += LETTER * len(item) + 8
        right = max(right, x)
    return shapes, right


def draw(before: str, after: str) -> str:
    names = [text(0, TOP + ROW * rank + 17, f"rank {rank}") for rank in range(3)]
    first, middle = side("before", before, LEFT)
    second, width = side("after", after, middle + ARROW)
    line = f"M{middle + 10} {TOP + ROW + 12}h26m-7 -6l7 6l-7 6"
    arrow = f'<path d="{line}" fill="none" stroke="{GREY}" stroke-width="2"/>'
    height = TOP + 3 * ROW
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *names, *first, arrow, *second, "</svg>\n"])


if __name__ == "__main__":
    for name, (before, after) in PICTURES.items():
        (FOLDER / f"{name}.svg").write_text(draw(before, after))
