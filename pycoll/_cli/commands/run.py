"""`pycoll run`: one command that launches a program, whichever MPI is installed."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pycoll._system import platform
from pycoll._util.files import require_writable
from pycoll.errors import Error
from pycoll.launch import launcher, rank_main
from pycoll.launch.rank_main import Watch

_VARIABLES = ("timing", "trace", "timeout", "tuning")


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog,
        usage="%(prog)s [-n RANKS] [options] (SCRIPT | -m MODULE) [arguments]",
        description="Start a Python program on several ranks. Without -n it runs in this process, "
        "which suits your own mpirun or srun.",
        epilog="Example: pycoll run -n 4 --accelerate job.py",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-n", "-np", dest="ranks", type=int, help="how many ranks to launch")
    add("--hosts", help="a:2,b:2 or a host file of any MPI's")
    add("--check", action="store_true", help="end the job if MPI's calls mismatch or deadlock")
    add("--accelerate", action="store_true", help="--check, and run mpi4py's collectives on pycoll")
    add("--stats", action="store_true", help="say where time went; --accelerate, unless --check")
    add("--json", metavar="FILE", help="with --stats, write its figures")
    add("--timing", metavar="CONFIG", help="slow all communication down to this network")
    add("--trace", metavar="FILE", help="write a trace of the whole job")
    add("--timeout", metavar="SECONDS", help="how long a call may wait; with --check, MPI's too")
    add("--tuning", metavar="FILE", help="use this tuning file")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _check(variables: dict[str, str]) -> None:
    """One error here is better than one from every rank."""
    from pycoll._session.config import read_settings

    read_settings({name: variables.get(f"PYCOLL_{name.upper()}") for name in _VARIABLES})
    if "PYCOLL_TRACE" in variables:
        require_writable(Path(variables["PYCOLL_TRACE"]))


def _become_launcher(
    options: argparse.Namespace, program: Sequence[str], watch: Watch, variables: dict[str, str]
) -> NoReturn:
    """Signals and the exit status are then the launcher's."""
    starter = launcher.find()
    environment = starter.environment(options.ranks, variables, crowding=not options.hosts)
    words = rank_main.command(program, watch)
    command = starter.command(options.ranks, words, options.hosts, launcher.forwarded(environment))
    sys.stdout.flush()
    os.execve(command[0], command, environment)


def main(argv: Sequence[str], prog: str) -> int:
    parser = _parser(prog)
    options = parser.parse_args(argv)
    script = (
        options.script[1:]
        if options.script[:1] == ["--"] and not options.module
        else options.script
    )
    program = ["-m", *options.module, *script] if options.module else script
    if not program:
        parser.error("give a script, or a module with -m")
    if not options.module and not os.path.exists(program[0]):
        parser.error(f"there is no script {program[0]!r}")
    if options.ranks is None and options.hosts:
        parser.error("--hosts needs -n")
    if options.ranks is not None and options.ranks < 1:
        parser.error(f"-n {options.ranks} is not a positive number of ranks")
    if options.ranks and (platform.launched_size() or 1) > 1:
        parser.error("this is already a rank of a launched job; leave -n out")
    if options.json and not options.stats:
        parser.error("--json needs --stats")
    accelerates = options.accelerate or (options.stats and not options.check)
    path = options.json and os.path.abspath(options.json)
    watch = Watch(options.check, accelerates, options.stats, path)
    variables = {f"PYCOLL_{n.upper()}": value for n in _VARIABLES if (value := getattr(options, n))}
    try:
        if path and (options.ranks or not platform.launched_rank()):
            require_writable(Path(path))
        if options.ranks is None:
            os.environ.update(variables)
            return rank_main.run(program, watch)
        if variables:
            _check(variables)
        _become_launcher(options, program, watch, variables)
    except Error as error:
        if options.ranks is None:
            raise
        parser.exit(2, f"{prog}: error: {error}\n")
