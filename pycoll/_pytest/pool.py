"""A launched job of worker ranks, kept from one test to the next."""

from __future__ import annotations

import contextlib
import logging
import shutil
import socket
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import pytest

from pycoll._pytest import job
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
from pycoll.launch.job import POLL_SECONDS


class Pool:
    def __init__(self, config: pytest.Config, size: int, items: Sequence[pytest.Item]) -> None:
        """Raises `pycoll.Error` if the ranks do not come up."""
        self._config, self._ranks = config, frozenset(range(size))
        self._busy: set[int] = set()
        self._debugged: int | None = None
        with contextlib.ExitStack() as ending:
            folder = Path(tempfile.mkdtemp(prefix="pycoll-"))
            ending.callback(shutil.rmtree, folder, ignore_errors=True)
            self._job = job.start(config, size, items, folder)
            ending.callback(self._job.close)
            self._job.flush()
            self._job.printed()  # dropped: what was printed while collecting belongs to no test
            self._ending = ending.pop_all()
        self.start = Outcome(self._job.greetings)  # what the ranks said while they collected

    def run(self, order: Run, seconds: float) -> Outcome:
        outcome, self._debugged = Outcome({rank: [] for rank in sorted(self._ranks)}), None
        self._ask(self._ranks, order, seconds, outcome)
        if not outcome.trouble:
            self._ask(self._ranks, Settle(), TEARDOWN_SECONDS, outcome)
        return outcome

    def leave(self, outcome: Outcome, after_failure: bool) -> None:
        """End the job. Ranks that still answer tear down their fixtures, and add to `outcome`."""
        try:
            if outcome.crashed:
                return  # the launcher has ended the rest
            stuck, parting = set(self._busy), Outcome(outcome.events, outcome.output)
            seconds = GRACE_SECONDS if stuck else TEARDOWN_SECONDS
            self._ask(self._ranks - stuck, Leave(after_failure), seconds, parting)
            if not after_failure:
                outcome.trouble, outcome.crashed = parting.trouble, parting.crashed
            if not stuck and not parting.trouble:
                self._job.wait(GRACE_SECONDS if after_failure else TEARDOWN_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        self._ending.close()

    def _ask(
        self, ranks: Collection[int], order: Run | Settle | Leave, seconds: float, outcome: Outcome
    ) -> None:
        """Give an order, and take in the answers until all are done, one dies or time is up."""
        self._busy = set(ranks)
        self._job.send(ranks, order)
        patience = Patience(seconds)
        while self._busy:
            if self._debugged not in self._busy and (why := patience.exhausted(self._busy)):
                self._note_hang(why, outcome)
                return
            for rank, message in self._receive(POLL_SECONDS):
                if rank == self._debugged:  # the time at the prompt does not count
                    patience.restart()
                patience.hear(rank, message)
                self._take(rank, message, outcome)
            if self._busy.intersection(self._job.ended):
                self._note_crash(outcome)
                return
            self._take_output(outcome, whole_lines=True)
        self._job.flush()
        self._take_output(outcome)

    def _receive(self, seconds: float) -> list[tuple[int, Message]]:
        """A rank that was given up may yet answer an earlier order."""
        batches = [pair for pair in self._job.receive(seconds) if pair[0] in self._busy]
        return [(rank, message) for rank, batch in batches for message in batch]

    def _take(self, rank: int, message: Message, outcome: Outcome) -> None:
        if isinstance(message, Done):
            self._busy.discard(rank)
        elif isinstance(message, WantsPrompt):
            self._lend_terminal(rank)
        elif isinstance(message, logging.LogRecord):
            message.msg = f"[rank {rank}] {message.msg}"
            logging.getLogger().handle(message)
        else:
            outcome.events.setdefault(rank, []).append(message)

    def _lend_terminal(self, rank: int) -> None:
        link = self._job.links[rank]
        has_terminal = not hasattr(self._config, "workerinput")  # pytest-xdist's workers have none
        granted = has_terminal and self._debugged in (None, rank)
        link.send(granted)
        if granted:
            self._debugged = rank
            if capture := self._config.pluginmanager.get_plugin("capturemanager"):
                capture.suspend_global_capture(in_=True)
            sys.stdout.flush()
            socket.send_fds(link.socket, [b"\0"], [0, 1])

    def _take_output(self, outcome: Outcome, whole_lines: bool = False) -> None:
        for key, text in self._job.printed().items():
            outcome.output[key] = outcome.output.get(key, "") + text
        if self._config.getoption("capture", "no") != "no":
            return
        for (stream, rank), text in outcome.output.items():
            cut = text.rfind("\n") + 1 if whole_lines else len(text)
            outcome.output[stream, rank] = text[cut:]
            for line in text[:cut].splitlines():
                print(f"[rank {rank}] {line}", file=getattr(sys, stream), flush=True)

    def _note_hang(self, why: str, outcome: Outcome) -> None:
        stacks = self._job.stacks(self._busy)
        self._take_output(outcome)
        parts = [f"{why} on {name_ranks(stacks)}"]
        parts += [f"rank {rank}: {text}" for rank, text in stacks.items()]
        if finished := self._ranks - self._busy:
            parts.append(f"{name_ranks(finished)} had finished")
        outcome.trouble = "\n\n".join(parts)

    def _note_crash(self, outcome: Outcome) -> None:
        outcome.trouble, outcome.crashed = self._job.crash()[1], True
        for rank, message in self._receive(0):  # what others said before the launcher ended them
            self._take(rank, message, outcome)
        self._take_output(outcome)
