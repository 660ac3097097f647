"""A launched rank: a pytest session that runs the tests it is told to, and reports back."""

from __future__ import annotations

import io
import json
import logging.handlers
import os
import socket
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import pytest
from mpi4py import MPI

import pycoll
from pycoll._pytest import fixtures, job, markers, measuring, output, reruns, verdict
from pycoll._pytest.catalog import catalog_key
from pycoll._pytest.protocol import (
    Absent,
    Began,
    Done,
    Leave,
    Message,
    Reported,
    Run,
    Settle,
    Stray,
    WantsPrompt,
    Warned,
)
from pycoll._pytest.rank import Rank
from pycoll._pytest.torch_groups import LOOPBACK, Meeting
from pycoll._pytest.world import World
from pycoll.launch.member import Member

# Reports, their files and when to stop are the controlling session's business.
_NOT_OURS = {
    "report_log": None,
    "htmlpath": None,
    "pastebin": None,
    "maxfail": 0,
    "stepwise": False,
    "log_file": os.devnull,
}


def _can_wait(message: Message) -> bool:
    """Whether nothing is lost if the rank crashes or hangs before this is sent."""
    if isinstance(message, Reported):
        data = message.data
        empty = not data["sections"] and not data["user_properties"]
        return empty and data["outcome"] == "passed" and data["when"] != "call"
    return isinstance(message, Began) and message.turns == 1


class Worker:
    """Made before any conftest is loaded, since one may print, or keep `MPI.COMM_WORLD`."""

    _rank: Rank

    def __init__(self, config: pytest.Config, folder: str) -> None:
        self._config, self._folder = config, Path(folder)
        self._member = Member(MPI.COMM_WORLD)
        self._link, self._pid = self._member.link, os.getpid()
        self._job = json.loads((self._folder / job.DESCRIPTION).read_text())
        self._world = World(MPI.COMM_WORLD, self._job["timed"])
        MPI.COMM_WORLD = self._world.comm  # type: ignore[misc]
        config.stash[markers.own_launcher_key] = False
        config.stash[fixtures.parent_key] = fixtures.Parent()
        self._measuring = measuring.Measuring() if self._job["measured"] else None
        self._sending = threading.Lock()  # any thread may log
        self._unsent: list[Message] = []
        self._early_warnings: list[Warned] = []
        self._collection_errors: list[str] = []
        self._latest: pytest.Item | None = None
        self._timing: str | None = None
        self._port = 0
        self._failure: pytest.TestReport | None = None
        self._terminal: tuple[io.TextIOWrapper, io.TextIOWrapper] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(_NOT_OURS)
        config.option.xmlpath = getattr(config.option, "xmlpath", None) and os.devnull
        config.option.basetemp = str(self._folder / str(self._world.plain.rank))
        config.args = self._job["files"]
        if self._measuring:
            config.pluginmanager.register(self._measuring)
        sys.stdout = output.own_report(self._folder, self._world.plain.rank)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        sys.stdout = sys.__stdout__

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report.longreprtext)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "collect":
            self._early_warnings.append(Warned.of(warning_message))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._member.dump_stacks()
        self._rank = Rank(session)
        catalog = self._config.stash[catalog_key]
        for item in catalog.items():
            if markers.ranks_of(item):
                catalog.fingerprint(item)  # before a test can change its parameters
        if self._job["timed"]:
            pycoll.world()  # it lasts, so it must not be made under one test's timing
        self._link.send(self._early_warnings)
        logs = logging.handlers.QueueHandler(self)  # type: ignore[arg-type]
        if self._job["logged"]:
            logging.getLogger().addHandler(logs)
        order = None
        while not isinstance(order, Leave):
            self._obey(session, order := self._link.receive())
            if self._measuring and not isinstance(order, Settle):
                self._measuring.save()
            self._tell(Done())
        logging.getLogger().removeHandler(logs)
        return True

    def _tell(self, message: Message) -> None:
        """Each send wakes the session, which takes a core from a rank. So some are batched."""
        with self._sending:
            self._unsent.append(message)
            if not _can_wait(message):
                self._link.send(self._unsent)
                self._unsent = []

    def put_nowait(self, record: logging.LogRecord) -> None:
        """As the log handler's queue. Extra fields are dropped, since they may not pickle."""
        if os.getpid() != self._pid:  # a forked child has no link
            print(record.levelname, record.name, record.getMessage(), file=sys.stderr)
            return
        fields = vars(logging.makeLogRecord({}))
        self._tell(logging.makeLogRecord({name: vars(record)[name] for name in fields}))

    def _obey(self, session: pytest.Session, order: Run | Settle | Leave) -> None:
        if isinstance(order, Run):
            self._begin(order)
        elif isinstance(order, Settle):
            for text in self._world.settle():
                self._tell(Stray(text))
        elif self._latest:
            self._tear_down(self._latest, None, excuse=order.after_failure)

    def _tear_down(self, item: pytest.Item, keep: Any, excuse: bool = False) -> None:
        def action() -> None:
            try:
                item.session._setupstate.teardown_exact(keep)
            except* pycoll.Error:  # a fixture's communicator may have failed with the test
                if not excuse:
                    raise

        for event in verdict.errors_of(item, action):
            self._tell(event)

    def _begin(self, order: Run) -> None:
        catalog = self._config.stash[catalog_key]
        own = catalog.find(order.identity)
        items = [own] if own else []
        if order.known is not None and (own or order.adopted):
            items += [
                item
                for name, item in catalog.members(order.identity.family).items()
                if name not in order.known and markers.ranks_of(item) == self._world.plain.size
            ]
        if order.turn >= len(items):
            self._tell(Absent("\n".join(self._collection_errors)))
            return
        self._latest, self._timing = (item := items[order.turn]), order.timing
        self._port = order.port
        reruns.set_attempt(item, order.attempt)
        self._tell(Began(item.name, catalog.fingerprint(item), len(items)))
        self._tear_down(item, item.parent)  # what was kept for a test that did not come
        shared = [node for node in item.listchain()[:-1] if node.nodeid in order.keep]
        keep = item.parent if item is not items[-1] else shared[-1] if shared else None
        # Through the hook, since plugins wrap it: warning filters, assertion diffs, time limits.
        self._config.hook.pytest_runtest_protocol(item=item, nextitem=keep)

    def run(self, item: pytest.Item, keep: Any) -> None:
        self._failure = None
        meeting = Meeting(self._port, (LOOPBACK,) * self._world.plain.size)
        self._rank.run(item, keep, self._world, self._timing, meeting, self._tell)

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, report: pytest.TestReport) -> None:
        self._failure = report

    def pytest_enter_pdb(self, pdb: Any) -> None:
        """The first rank to ask gets the user's terminal. The others carry on."""
        failure, self._failure = self._failure, None
        pdb.use_rawinput = False
        if not getattr(failure, "pycoll_secondhand", False) and self._ask_for_terminal():
            assert self._terminal
            pdb.stdin, pdb.stdout = self._terminal
            pdb.prompt = f"(Pdb, rank {self._world.plain.rank}) "
            print(f"\n{failure.longreprtext if failure else ''}", file=pdb.stdout)
        else:
            pdb.stdin, pdb.stdout = io.StringIO("continue\n"), io.StringIO()

    def _ask_for_terminal(self) -> bool:
        self._tell(WantsPrompt())
        if not self._link.receive():
            return False
        reading, writing = socket.recv_fds(self._link.socket, 1, 2)[1]
        if self._terminal:  # it may hold lines that were typed ahead
            os.close(reading)
            os.close(writing)
        else:
            self._terminal = open(reading), open(writing, "w", buffering=1)  # noqa: SIM115
        return True
