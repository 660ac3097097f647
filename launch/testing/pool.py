"""A launched job of worker ranks, kept from one test to the next."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple

import pytest

from pycoll._util.text import name_ranks
from pycoll.errors import Error
from pycoll.launch import launcher
from pycoll.launch.testing.plugin import WORKER_VARIABLE
from pycoll.launch.testing.verdict import Reports

_START_SECONDS = 180
_GRACE_SECONDS = 3  # for the other ranks to finish, once one has failed


class Outcome(NamedTuple):
    reports: dict[int, Reports]
    output: dict[int, str]
    trouble: str | None
    crashed: bool = False


class Pool:
    def __init__(self, config: pytest.Config, size: int, files: Iterable[Path]) -> None:
        """Raises `Error` if the ranks do not come up."""
        self.size = size
        self._job: subprocess.Popen[bytes] | None = None
        self._ranks: dict[Connection, int] = {}
        self._pids: dict[int, int] = {}
        self._read = dict.fromkeys(range(size), 0)
        self._folder = Path(tempfile.mkdtemp(prefix="pycoll-"))
        try:
            self._launch(config, files)
        except BaseException:
            self.kill()
            raise

    def _launch(self, config: pytest.Config, files: Iterable[Path]) -> None:
        folder, starter = self._folder, launcher.find()
        (folder / "files").write_text("\n".join(map(str, files)), errors="surrogateescape")
        arguments = ["--capture=no", "-o", f"cache_dir={folder / 'cache'}"]
        given = list(config.invocation_params.args)
        at = given.index("--") if "--" in given else len(given)
        arguments += ["-n0"] if hasattr(config.option, "numprocesses") else []
        program = [sys.executable, "-u", "-m", "pycoll.launch.testing.worker", str(folder)]
        with socket.socket(socket.AF_UNIX) as server, open(folder / "launcher.log", "wb") as log:
            server.bind(str(folder / "socket"))
            server.listen(self.size)
            server.settimeout(0.1)
            self._job = subprocess.Popen(
                starter.command(self.size, [*program, *given[:at], *arguments, *given[at:]]),
                env=starter.environment(self.size, {WORKER_VARIABLE: str(folder)}),
                cwd=config.invocation_params.dir,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            deadline = time.monotonic() + _START_SECONDS
            while len(self._pids) < self.size:
                if self._job.poll() is not None or time.monotonic() > deadline:
                    said = dict.fromkeys([self._launcher_log(), *self._output().values()])
                    raise Error(f"{self.size} ranks did not start\n" + "\n".join(said).strip())
                with contextlib.suppress(TimeoutError, EOFError):
                    link, _ = server.accept()
                    link.setblocking(True)
                    connection = Connection(link.detach())
                    rank, self._pids[rank] = connection.recv()
                    self._ranks[connection] = rank
        self._output()

    def run(self, nodeid: str, keep_id: str | None, seed: int | None, timeout: float) -> Outcome:
        reports: dict[int, Reports] = {}
        busy = dict(self._ranks)
        crashed: list[int] = []
        for connection in busy:
            with contextlib.suppress(OSError):  # a dead rank shows up below
                connection.send((nodeid, keep_id, seed))
        deadline = time.monotonic() + timeout
        while busy and not crashed and (ready := wait(list(busy), deadline - time.monotonic())):
            for connection in [c for c in busy if c in ready]:
                rank = busy.pop(connection)
                try:
                    answer = connection.recv()
                except (EOFError, OSError):
                    crashed.append(rank)
                    continue
                if answer is None:
                    trouble = (
                        f"rank {rank} did not collect this test; are its parameters' ids random?"
                    )
                    return Outcome({}, self._output(), trouble)
                reports[rank] = answer
                if any(report["outcome"] != "passed" for report in answer):
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if crashed:
            return self._after_crash(reports, crashed)
        if not busy:
            return Outcome(reports, self._output(), None)
        output = self._output()
        for rank in busy.values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pids[rank], signal.SIGUSR2)
        time.sleep(0.3)
        stacks = [f"rank {r}: {_own_frames(text)}" for r, text in self._output().items() if text]
        trouble = f"timed out after {timeout:g} s on {name_ranks(busy.values())}"
        return Outcome(reports, output, "\n\n".join([trouble, *stacks]))

    def _after_crash(self, reports: dict[int, Reports], crashed: list[int]) -> Outcome:
        assert self._job
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._job.wait(2)
        output, stacks = self._output(), {}
        for rank, text in output.items():
            output[rank], marker, stack = text.partition("Fatal Python error")
            if marker:
                stacks[rank] = f"rank {rank}: {marker}{_own_frames(stack)}"
        trouble = [
            f"{name_ranks(stacks or crashed)} crashed",
            *stacks.values(),
            self._launcher_log(),
        ]
        return Outcome(reports, output, "\n\n".join(trouble).strip(), crashed=True)

    def _launcher_log(self) -> str:
        return (self._folder / "launcher.log").read_text(errors="replace").strip()

    def _output(self) -> dict[int, str]:
        """What each rank has printed since the last time."""
        output = {}
        for rank, offset in self._read.items():
            with (
                contextlib.suppress(FileNotFoundError),
                open(self._folder / f"{rank}.log", "rb") as log,
            ):
                log.seek(offset)
                output[rank] = log.read().decode(errors="replace")
                self._read[rank] = log.tell()
        return output

    def close(self) -> None:
        assert self._job
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            for connection in self._ranks:
                connection.send(None)
            self._job.wait(20)
        self.kill()

    def kill(self) -> None:
        if self._job:
            launcher.stop(self._job)
        for connection in self._ranks:
            connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _own_frames(stack: str) -> str:
    """A faulthandler dump without pytest's own frames."""
    noise = ("/_pytest/", "/pluggy/", "/launch/testing/", "<frozen runpy>", "Extension modules:")
    return "\n".join(
        line for line in stack.splitlines() if not any(n in line for n in noise)
    ).strip()
