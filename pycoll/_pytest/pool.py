"""A launched job of worker ranks, kept from one test to the next."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

import pytest

import pycoll
from pycoll._pytest import job
from pycoll._pytest.output import Output
from pycoll._pytest.patience import GRACE_SECONDS, TEARDOWN_SECONDS, Patience
from pycoll._pytest.protocol import (
    Done,
    Leave,
    Message,
    Outcome,
    Run,
    Settle,
    WantsPrompt,
)
from pycoll._pytest.verdict import name_ranks
from pycoll.launch import launcher

_START_SECONDS = 180
_STACK_SECONDS = 2
_POLL_SECONDS = 0.1


class Pool:
    def __init__(self, config: pytest.Config, size: int, items: Sequence[pytest.Item]) -> None:
        """Raises `pycoll.Error` if the ranks do not come up."""
        self._config, self._size = config, size
        self._job: subprocess.Popen[bytes] | None = None
        self._links: dict[int, Connection[Any, Any]] = {}
        self._pids: dict[int, int] = {}
        self._busy: set[int] = set()
        self._debugged: int | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="pycoll-"))
        self._output = Output(self._folder, size)
        self.start = Outcome()  # what the ranks said while they collected
        try:
            self._launch(items)
        except BaseException:
            self.kill()
            raise

    def _launch(self, items: Sequence[pytest.Item]) -> None:
        with socket.socket(socket.AF_UNIX) as server:
            with job.socket_in(self._folder) as address:
                server.bind(address)
            server.listen(self._size)
            server.settimeout(_POLL_SECONDS)
            self._job = job.start(self._config, self._size, items, self._folder)
            deadline = time.monotonic() + _START_SECONDS
            while len(self._links) < self._size:
                if self._job.poll() is not None or time.monotonic() > deadline:
                    said = dict.fromkeys([self._launcher_log(), *self._output.everything()])
                    raise pycoll.Error(
                        f"{self._size} ranks did not start\n" + "\n".join(said).strip()
                    )
                with contextlib.suppress(TimeoutError, EOFError):
                    accepted, _ = server.accept()
                    accepted.setblocking(True)
                    link: Connection[Any, Any] = Connection(accepted.detach())
                    rank, pid, warned = link.recv()
                    self._links[rank], self._pids[rank], self.start.events[rank] = link, pid, warned
        self._output.printed()  # dropped: what was printed while collecting belongs to no test

    def run(self, order: Run, seconds: float) -> Outcome:
        outcome, self._debugged = Outcome({rank: [] for rank in self._links}), None
        self._ask(self._links, order, seconds, outcome)
        if not outcome.trouble:
            self._ask(self._links, Settle(), TEARDOWN_SECONDS, outcome)
        return outcome

    def leave(self, outcome: Outcome, after_failure: bool) -> None:
        """End the job. Ranks that still answer tear down their fixtures, and add to `outcome`."""
        assert self._job
        try:
            if outcome.crashed:
                return  # the launcher has ended the rest
            stuck, parting = set(self._busy), Outcome(outcome.events, outcome.output)
            seconds = GRACE_SECONDS if stuck else TEARDOWN_SECONDS
            self._ask(self._links.keys() - stuck, Leave(after_failure), seconds, parting)
            if not after_failure:
                outcome.trouble, outcome.crashed = parting.trouble, parting.crashed
            if not stuck and not parting.trouble:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._job.wait(GRACE_SECONDS if after_failure else TEARDOWN_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        if self._job:
            launcher.stop(self._job)
        for link in self._links.values():
            link.close()
        self._output.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _ask(
        self, ranks: Collection[int], order: Run | Settle | Leave, seconds: float, outcome: Outcome
    ) -> None:
        """Give an order, and take in the answers until all are done, one dies or time is up."""
        self._busy = set(ranks)
        for rank in ranks:
            with contextlib.suppress(OSError):  # a dead rank shows up below
                self._links[rank].send(order)
        patience = Patience(seconds)
        while self._busy:
            if self._debugged not in self._busy and (why := patience.exhausted(self._busy)):
                self._note_hang(why, outcome)
                return
            links = {self._links[rank]: rank for rank in self._busy}
            ready = wait(list(links), _POLL_SECONDS)
            for link, rank in links.items():
                if link not in ready:
                    continue
                try:
                    messages = link.recv()
                except (EOFError, OSError):
                    self._note_crash(rank, outcome)
                    return
                if rank == self._debugged:  # the time at the prompt does not count
                    patience.restart()
                for message in messages:
                    patience.hear(rank, message)
                    self._take(rank, message, outcome)
            if not ready:
                self._take_output(outcome, whole_lines=True)
        self._take_output(outcome)

    def _take(self, rank: int, message: Message, outcome: Outcome) -> None:
        if isinstance(message, Done):
            self._busy.remove(rank)
        elif isinstance(message, WantsPrompt):
            self._lend_terminal(rank)
        elif isinstance(message, logging.LogRecord):
            message.msg = f"[rank {rank}] {message.msg}"
            logging.getLogger().handle(message)
        else:
            outcome.events.setdefault(rank, []).append(message)

    def _lend_terminal(self, rank: int) -> None:
        link = self._links[rank]
        has_terminal = not hasattr(self._config, "workerinput")  # pytest-xdist's workers have none
        granted = has_terminal and self._debugged in (None, rank)
        link.send(granted)
        if granted:
            self._debugged = rank
            if capture := self._config.pluginmanager.get_plugin("capturemanager"):
                capture.suspend_global_capture(in_=True)
            sys.stdout.flush()
            for descriptor in (0, 1):
                send_handle(link, descriptor, self._pids[rank])

    def _take_output(self, outcome: Outcome, whole_lines: bool = False) -> None:
        for key, text in self._output.printed().items():
            outcome.output[key] = outcome.output.get(key, "") + text
        if self._config.getoption("capture", "no") != "no":
            return
        for (stream, rank), text in outcome.output.items():
            cut = text.rfind("\n") + 1 if whole_lines else len(text)
            outcome.output[stream, rank] = text[cut:]
            for line in text[:cut].splitlines():
                print(f"[rank {rank}] {line}", file=getattr(sys, stream), flush=True)

    def _note_hang(self, why: str, outcome: Outcome) -> None:
        self._take_output(outcome)
        stacks = dict.fromkeys(sorted(self._busy), "")
        for rank in stacks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pids[rank], signal.SIGUSR2)
        deadline, growing = time.monotonic() + _STACK_SECONDS, True
        while (growing or not all(stacks.values())) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            news = {rank: self._output.stack(rank) for rank in stacks}
            stacks = {rank: stacks[rank] + news[rank] for rank in stacks}
            growing = any(news.values())
        parts = [f"{why} on {name_ranks(stacks)}"]
        parts += [f"rank {r}: {text or 'frozen, with no stack'}" for r, text in stacks.items()]
        if finished := self._links.keys() - self._busy:
            parts.append(f"{name_ranks(finished)} had finished")
        outcome.trouble = "\n\n".join(parts)

    def _note_crash(self, first: int, outcome: Outcome) -> None:
        assert self._job
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._job.wait(_STACK_SECONDS)
        for rank in sorted(self._busy):  # what the others had said before the launcher ended them
            with contextlib.suppress(EOFError, OSError):
                while self._links[rank].poll():
                    for message in self._links[rank].recv():
                        self._take(rank, message, outcome)
        self._take_output(outcome)
        stacks = {rank: text for rank in sorted(self._links) if (text := self._output.stack(rank))}
        parts = [
            f"{name_ranks(stacks or [first])} crashed",
            *(f"rank {rank}: {text}" for rank, text in stacks.items()),
            self._launcher_log(),
        ]
        outcome.trouble, outcome.crashed = "\n\n".join(parts).strip(), True

    def _launcher_log(self) -> str:
        return (self._folder / job.LOG).read_text(errors="replace").strip()
