"""Launched ranks that take orders from this process, the caller. `member.py` is their end."""

from __future__ import annotations

import codecs
import contextlib
import os
import selectors
import socket
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from pycoll._util.text import name_ranks
from pycoll.errors import Error
from pycoll.launch import entry, launcher, link, rendezvous
from pycoll.launch.forwarder import FLUSH, FRAME, STREAMS
from pycoll.launch.link import Link
from pycoll.launch.member import DUMP_SIGNAL
from pycoll.launch.placement import is_local

POLL_SECONDS = 0.1
_START_SECONDS, _FLUSH_SECONDS, _STACK_SECONDS = 180, 10, 2
_Decoder = codecs.getincrementaldecoder("utf-8")


class Job:
    """Each rank runs `program`, makes a `Member`, and sends a greeting once it is ready.

    Raises `Error` if they do not. Stacks are shown without the lines that hold any of the `noise`.
    """

    def __init__(
        self,
        size: int,
        program: Sequence[str],
        *,
        variables: Mapping[str, str] | None = None,
        hosts: str | None = None,
        cwd: os.PathLike[str] | None = None,
        noise: Iterable[str] = (),
    ) -> None:
        self.size, self._noise = size, (*noise, "Extension modules:")
        self.greetings: dict[int, Any] = {}
        self.links: dict[int, Link] = {}
        self.ended: list[int] = []  # the ranks whose processes have, in that order
        self._forwarders: dict[int, socket.socket] = {}
        self._unflushed: Counter[int] = Counter()
        self._inbox: list[tuple[int, Any]] = []
        self._texts: dict[tuple[str, int], list[str]] = defaultdict(list)
        self._decoders: dict[tuple[str, int], codecs.IncrementalDecoder]
        self._decoders = defaultdict(lambda: _Decoder(errors="replace"))
        self._selector = selectors.EpollSelector()  # which tells of ends in their order
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._logged = 0
        self._supervisor: subprocess.Popen[bytes] | None = None
        try:
            deadline = time.monotonic() + _START_SECONDS
            with contextlib.closing(rendezvous.Listener(2 * size, not is_local(hosts))) as listener:
                self._launch(program, {**(variables or {}), **listener.variables()}, hosts, cwd)
                self._accept(listener, deadline)
            while len(self.greetings) < size:
                self._check_start(deadline)
                self.greetings.update(self.receive(POLL_SECONDS))
        except BaseException:
            self.close()
            raise

    # Starting.

    def _launch(
        self,
        program: Sequence[str],
        variables: dict[str, str],
        hosts: str | None,
        cwd: os.PathLike[str] | None,
    ) -> None:
        starter, variables = launcher.find(), variables | entry.variables()
        environment = launcher.outside_any_job(starter.environment(self.size, variables, not hosts))
        if is_local(hosts):  # Open MPI would probe for fabrics, which can take a second
            environment.setdefault("OMPI_MCA_btl", "^ofi,openib,uct,usnic")
        forward = [*launcher.forwarded(environment), *variables]
        command = starter.command(self.size, program, hosts, forward)
        self._supervisor = subprocess.Popen(
            launcher.python(entry.__file__, "pycoll.launch.supervisor", str(os.getpid()), *command),
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # a terminal's Ctrl-C is for the caller
        )

    def _accept(self, listener: rendezvous.Listener, deadline: float) -> None:
        numbers: set[int] = set()
        while len(numbers) < 2 * self.size:
            self._check_start(deadline)
            for number, connection in listener.accept(POLL_SECONDS):
                rank, is_forwarder = divmod(number, 2)
                take = self._take_output if is_forwarder else self._take_message
                self._selector.register(connection, selectors.EVENT_READ, (take, rank))
                if number in numbers:
                    raise self._not_started("each is alone in its own MPI world")
                numbers.add(number)
                if is_forwarder:
                    self._forwarders[rank] = connection
                else:
                    self.links[rank] = Link(connection)

    def _check_start(self, deadline: float) -> None:
        assert self._supervisor
        if self.ended or self._supervisor.poll() is not None:
            self.wait(_STACK_SECONDS)
            raise self._not_started(self._ending() or f"rank {self.ended[0]} has ended")
        if time.monotonic() > deadline:
            raise self._not_started(f"they were not ready within {_START_SECONDS} s")

    def _not_started(self, why: str) -> Error:
        self.flush()
        said = dict.fromkeys([self.launcher_output(), *self._take_texts(STREAMS).values()])
        ranks = f"{self.size} ranks" if self.size > 1 else "1 rank"
        return Error("\n".join([f"{ranks} did not start: {why}", *filter(None, said)]).strip())

    # Talking.

    def send(self, ranks: Iterable[int], message: object) -> None:
        link.send_to_all([self.links[rank] for rank in ranks], message)

    def receive(self, seconds: float) -> list[tuple[int, Any]]:
        """Ranks and their messages. It returns early for output too, and when a rank ends."""
        if not self._inbox:
            self._listen(seconds)
        messages, self._inbox = self._inbox, []
        return messages

    def signal(self, ranks: Iterable[int], number: int) -> None:
        for rank in self._forwarders.keys() & ranks:
            link.write(self._forwarders[rank], bytes([number]))

    def _listen(self, seconds: float) -> bool:
        ready = self._selector.select(seconds)
        for key, _ in ready:
            take, rank = key.data
            take(rank)
        return bool(ready)

    def _take_message(self, rank: int) -> None:
        try:
            self._inbox.append((rank, self.links[rank].receive()))
        except EOFError:
            self._selector.unregister(self.links[rank].socket)
            self.ended.append(rank)

    # Output.

    def _take_output(self, rank: int) -> None:
        connection = self._forwarders[rank]
        try:
            index, nbytes = FRAME.unpack(link.read(connection, FRAME.size))
            data = link.read(connection, nbytes)
        except EOFError:
            self._selector.unregister(connection)
            self._forwarders.pop(rank).close()
            return
        if index == FLUSH:
            self._unflushed[rank] -= 1
        else:
            key = STREAMS[index], rank
            self._texts[key].append(self._decoders[key].decode(data))

    def flush(self) -> None:
        """Take in all that the ranks have written so far."""
        self.signal(self._forwarders, FLUSH)
        self._unflushed.update(self._forwarders.keys())
        deadline = time.monotonic() + _FLUSH_SECONDS
        while any(self._unflushed[rank] for rank in self._forwarders):
            if time.monotonic() > deadline:
                return
            self._listen(POLL_SECONDS)

    def printed(self) -> dict[tuple[str, int], str]:
        """By stream and rank, what has been taken in since the last time."""
        return self._take_texts(("stdout", "stderr"))

    def _take_texts(self, streams: Collection[str]) -> dict[tuple[str, int], str]:
        keys = sorted(key for key in self._texts if key[0] in streams)
        return {key: text for key in keys if (text := "".join(self._texts.pop(key)))}

    def launcher_output(self) -> str:
        """Since the last time. It includes what ranks wrote before they made their `Member`."""
        descriptor = self._log.fileno()
        data = os.pread(descriptor, os.fstat(descriptor).st_size - self._logged, self._logged)
        self._logged += len(data)
        return data.decode(errors="replace").strip()

    # Trouble.

    def stacks(self, ranks: Collection[int]) -> dict[int, str]:
        """Where these ranks are now."""
        self.signal(ranks, DUMP_SIGNAL)
        deadline, is_growing = time.monotonic() + _STACK_SECONDS, True
        while time.monotonic() < deadline and (
            is_growing or not all(("stacks", rank) in self._texts for rank in ranks)
        ):
            is_growing = self._listen(POLL_SECONDS)
        dumps = self._dumps()
        return {rank: dumps.get(rank, "frozen, with no stack") for rank in sorted(ranks)}

    def crash(self) -> tuple[int, str]:
        """Once a rank has ended unasked: which one is the cause, and all that is known of it."""
        self.wait(_STACK_SECONDS)
        dumps = self._dumps()
        crashed = [*dumps] or self.ended[:1]
        parts = [f"{name_ranks(crashed)} crashed", *(f"rank {r}: {t}" for r, t in dumps.items())]
        parts += [self.launcher_output(), self._ending()]
        return crashed[0], "\n\n".join(filter(None, parts))

    def _dumps(self) -> dict[int, str]:
        return {
            rank: "\n".join(
                line for line in text.splitlines() if not any(n in line for n in self._noise)
            ).strip()
            for (_, rank), text in self._take_texts(["stacks"]).items()
        }

    def _ending(self) -> str:
        return "" if self.status is None else f"the launcher ended with status {self.status}"

    # Ending.

    @property
    def status(self) -> int | None:
        """The launcher's, once it has been seen to end."""
        assert self._supervisor
        return self._supervisor.returncode

    def wait(self, seconds: float) -> None:
        """For the job to end by itself. What the ranks say meanwhile is kept."""
        assert self._supervisor
        deadline = time.monotonic() + seconds
        while self._supervisor.poll() is None and time.monotonic() < deadline:
            self._listen(0.005)
        while self._listen(0) and self._supervisor.returncode is not None:
            pass
        self.flush()

    def kill(self) -> None:
        """End all its processes. Any thread may call this."""
        if self._supervisor:
            self._supervisor.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._supervisor.wait(_FLUSH_SECONDS)

    def close(self) -> None:
        if self._supervisor:
            self._supervisor.terminate()  # first, since a second Ctrl-C may cut this short
        registered: Any = (self._selector.get_map() or {}).values()
        links = (each.socket for each in self.links.values())
        for connection in {*(key.fileobj for key in registered), *links}:
            link.hang_up(connection)
        self._selector.close()
        self._log.close()
        self.kill()
