"""Index the lines of a text file in parallel: scatter its bytes, number the lines, total them.

    mpirun -n 4 python examples/line_index.py FILE [--find TEXT]

Lines end in LF, CRLF or CR. A byte-order mark is skipped, and UTF-16 is read by its mark.
"""

import argparse
import codecs
import sys
from pathlib import Path

import numpy as np

import pycoll


def read(path: Path) -> bytes:
    """The text as UTF-8, with every line ending in LF."""
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") or not data else data + b"\n"


def whole_lines(data: bytes, parts: int) -> list[int]:
    """Lengths of about equal parts that end at line ends."""
    cuts = [data.rfind(b"\n", 0, len(data) * part // parts) + 1 for part in range(parts + 1)]
    return np.diff(cuts).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description="Index the lines of a text file in parallel.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--find", metavar="TEXT", help="list the lines that hold this text")
    options = parser.parse_args()

    comm = pycoll.world()
    data = counts = None
    try:
        with comm.guard():  # if rank 0 cannot read the file, every rank leaves this block
            if comm.rank == 0:
                data = read(options.file)
                counts = whole_lines(data, comm.size)
    except OSError as error:
        sys.exit(f"cannot read {options.file}: {error.strerror}")
    except pycoll.PeerError:
        return

    lines = comm.scatter(data, counts=counts).tobytes().split(b"\n")[:-1]
    first = comm.exscan(len(lines), initial=1)  # the number of this rank's first line
    totals = comm.reduce([len(lines), sum(len(line.split()) for line in lines)])
    longest = comm.reduce(max(map(len, lines), default=0), "max")
    wanted = (options.find or "\n").encode()
    found = [(number, line) for number, line in enumerate(lines, first) if wanted in line]
    everyones = comm.gather_object(found)

    if comm.rank == 0:
        for part in everyones:
            for number, line in part:
                print(f"{number}: {line.decode(errors='replace')}")
        print(f"{totals[0]} lines, {totals[1]} words, longest line {longest} bytes")


if __name__ == "__main__":
    main()
