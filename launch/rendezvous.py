"""How a job's ranks find their caller, and how each side knows that the other is genuine.

The caller listens only until all ranks have come, and ranks never listen. Both sides prove that
they have the job's key, which travels in the environment, where no other user can read it.
"""

from __future__ import annotations

import contextlib
import fcntl
import hmac
import json
import os
import selectors
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from pycoll.errors import Error
from pycoll.launch import link

VARIABLE = "_PYCOLL_CALLER"
_NONCE_NBYTES = _PROOF_NBYTES = 32
_HELLO = struct.Struct(f"!{_NONCE_NBYTES}sI")  # a rank's nonce, and the number of its connection
_MOST_STRANGERS = 64  # connections that have proved nothing yet, beyond those that are expected
_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 60
_SIOCGIFADDR = 0x8915
# A host that falls silent counts as gone after a minute.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 6}


class _Pending(NamedTuple):
    nonce: bytes
    answer: bytearray


class Listener:
    """It has a Unix socket in the abstract namespace, and for other hosts a TCP port too."""

    def __init__(self, expected: int, for_other_hosts: bool) -> None:
        self._key, self._most_pending = os.urandom(32), expected + _MOST_STRANGERS
        self._selector = selectors.PollSelector()
        self._pending: dict[socket.socket, _Pending] = {}
        self._servers = [local := socket.socket(socket.AF_UNIX)]
        local.bind(name := f"\0pycoll-{os.urandom(16).hex()}")
        self._addresses: list[Any] = [name]
        if for_other_hosts:
            self._servers.append(remote := socket.socket(socket.AF_INET))
            remote.bind(("", 0))
            port = remote.getsockname()[1]
            self._addresses += [(host, port) for host in (socket.gethostname(), *_own_addresses())]
        for server in self._servers:
            server.listen(self._most_pending)
            server.setblocking(False)
            self._selector.register(server, selectors.EVENT_READ)

    def variables(self) -> dict[str, str]:
        """What the ranks need in order to `connect`."""
        return {VARIABLE: json.dumps([self._key.hex(), self._addresses]).encode().hex()}

    def accept(self, seconds: float) -> Iterator[tuple[int, socket.socket]]:
        """The connections that prove themselves now, and their numbers. None holds up another."""
        ready = {key.fileobj for key, _ in self._selector.select(seconds)}
        for connection in [each for each in self._pending if each in ready]:
            if (number := self._hear(connection)) is not None:
                yield number, connection
        for server in self._servers:
            if server in ready:
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self._challenge(server.accept()[0])

    def _challenge(self, connection: socket.socket) -> None:
        if len(self._pending) == self._most_pending:
            self._forget(next(iter(self._pending))).close()
        self._pending[connection] = pending = _Pending(os.urandom(_NONCE_NBYTES), bytearray())
        self._selector.register(connection, selectors.EVENT_READ)
        _configure(connection)
        link.write(connection, pending.nonce)

    def _hear(self, connection: socket.socket) -> int | None:
        nonce, answer = self._pending[connection]
        data, nbytes = b"", _HELLO.size + _PROOF_NBYTES
        with contextlib.suppress(ConnectionError):
            answer += (data := connection.recv(nbytes - len(answer)))
        if data and len(answer) < nbytes:
            return None
        self._forget(connection)
        said, proof = nonce + answer[: _HELLO.size], answer[_HELLO.size :]
        said += _endpoint(connection, is_caller=True)
        if not hmac.compare_digest(proof, _proof(self._key, b"rank", said)):
            connection.close()
            return None
        link.write(connection, _proof(self._key, b"caller", said))
        return int(_HELLO.unpack_from(answer)[1])

    def _forget(self, connection: socket.socket) -> socket.socket:
        self._selector.unregister(connection)
        del self._pending[connection]
        return connection

    def close(self) -> None:
        for connection in [*self._servers, *self._pending]:
            link.hang_up(connection)


def connect(*numbers: int) -> list[socket.socket]:
    """On a rank: a connection for each number. The rank's children do not get the key."""
    key, addresses = json.loads(bytes.fromhex(os.environ.pop(VARIABLE)))
    problems = []
    for address in addresses:
        try:
            return [_connect(address, bytes.fromhex(key), number) for number in numbers]
        except (OSError, EOFError) as error:
            place = "its Unix socket" if isinstance(address, str) else "{}:{}".format(*address)
            problems.append(f"{place} ({error})")
    raise Error(f"a rank on {socket.gethostname()} cannot reach its caller: {', '.join(problems)}")


def _connect(address: Any, key: bytes, number: int) -> socket.socket:
    is_local = isinstance(address, str)
    with contextlib.ExitStack() as on_failure:
        connection = socket.socket(socket.AF_UNIX if is_local else socket.AF_INET)
        on_failure.enter_context(connection)
        connection.settimeout(_CONNECT_SECONDS)
        connection.connect(address if is_local else tuple(address))
        connection.settimeout(_ANSWER_SECONDS)
        hello = _HELLO.pack(os.urandom(_NONCE_NBYTES), number)
        said = bytes(link.read(connection, _NONCE_NBYTES)) + hello
        said += _endpoint(connection, is_caller=False)
        link.write(connection, hello + _proof(key, b"rank", said))
        proof = link.read(connection, _PROOF_NBYTES)
        if not hmac.compare_digest(proof, _proof(key, b"caller", said)):
            raise PermissionError("something else listens there")
        _configure(connection)
        on_failure.pop_all()
    return connection


def _proof(key: bytes, side: bytes, said: bytes) -> bytes:
    return hmac.digest(key, side + said, "sha256")


def _endpoint(connection: socket.socket, is_caller: bool) -> bytes:
    """What both ends see alike only if no other user stands between them, passing proofs on."""
    if connection.family == socket.AF_UNIX:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        users = os.geteuid(), struct.unpack("iII", credentials)[1]
        return b"" if users[0] == users[1] else os.urandom(_NONCE_NBYTES)
    return repr(connection.getsockname() if is_caller else connection.getpeername()).encode()


def _configure(connection: socket.socket) -> None:
    connection.settimeout(None)  # whatever the program has made the default
    if connection.family == socket.AF_INET:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in {socket.TCP_NODELAY: 1, **_KEEPALIVE}.items():
            connection.setsockopt(socket.IPPROTO_TCP, option, value)


def _own_addresses() -> Iterator[str]:
    """Other hosts may not know this one's name."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has none
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, os.fsencode(name).ljust(40, b"\0"))
                if not (address := socket.inet_ntoa(answer[20:24])).startswith("127."):
                    yield address
