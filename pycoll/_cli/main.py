"""The `pycoll` command."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

import pycoll
from pycoll._util.text import unknown

_COMMANDS = {
    "run": "start a Python program on several ranks",
    "bench": "check and time the collectives beside mpi4py's (under a launcher)",
    "tune": "measure this machine's best choices and keep them in a file (under a launcher)",
    "calibrate": "fit a timing file to a real link (under a launcher)",
    "simulate": "predict a collective's time on any number of ranks",
    "rehearse": "predict a whole program's time on more ranks, or on another network",
    "explain": "show the algorithm, tiling and schedule of a call",
    "status": "show where each rank of your jobs on this host is",
    "report": "summarise a trace",
    "doctor": "check the versions, the MPI, the launcher, the compiled core and shared memory",
}


def main(argv: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "--version":
        print(f"pycoll {pycoll.__version__}")
        return 0
    if name in ("-h", "--help"):
        print("usage: pycoll COMMAND [--help] ...\n")
        print("\n".join(f"  {command:<10} {text}" for command, text in _COMMANDS.items()))
        return 0
    if name not in _COMMANDS:
        print(f"pycoll: error: {unknown('command', name, _COMMANDS)}", file=sys.stderr)
        return 2
    module = "pycoll.bench.cli" if name == "bench" else f"pycoll._cli.commands.{name}"
    status: int = importlib.import_module(module).main(rest, f"pycoll {name}")
    return status
