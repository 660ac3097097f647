"""A launched rank: a pytest session that runs the tests it is told to, and reports back."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from multiprocessing.connection import Client
from pathlib import Path

import pytest

from pycoll.transport.mpi.library import MPI
from pycoll.launch.testing.verdict import run_here


class Worker:
    def __init__(self, config: pytest.Config, folder: str) -> None:
        self._folder = Path(folder)
        own = self._folder / str(MPI.COMM_WORLD.rank)
        # Reports and their files are the controlling session's business.
        for name in ("xmlpath", "report_log", "htmlpath", "pastebin", "usepdb", "trace"):
            setattr(config.option, name, None)
        config.option.basetemp = str(own)
        config.args = (self._folder / "files").read_text(errors="surrogateescape").splitlines()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        sys.stdout = sys.__stdout__
        faulthandler.enable(2)
        faulthandler.register(signal.SIGUSR2, 2)
        items = {item.nodeid: item for item in session.items}
        with Client(str(self._folder / "socket")) as controller:
            controller.send((MPI.COMM_WORLD.rank, os.getpid()))
            while order := controller.recv():
                nodeid, keep_id, seed = order
                if nodeid not in items:
                    controller.send(None)
                    continue
                item = items[nodeid]
                session._setupstate.teardown_exact(item.parent)  # type: ignore[arg-type]
                keep = items[keep_id].parent if keep_id in items else None
                controller.send(run_here(item, keep, seed))
        return True


def main() -> None:
    folder, *arguments = sys.argv[1:]
    # Into a file and unbuffered, so that what a rank printed outlives its crash.
    log = os.open(
        Path(folder, f"{MPI.COMM_WORLD.rank}.log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND
    )
    os.dup2(log, 1)
    os.dup2(log, 2)
    with open(os.devnull, "w") as sys.stdout:  # pytest's own report goes nowhere
        pytest.main(arguments)
        sys.stdout = sys.__stdout__


if __name__ == "__main__":
    main()
