"""Pickled messages between a caller and one of its ranks, on a connection that is authenticated."""

from __future__ import annotations

import contextlib
import pickle
import socket
import struct
from collections.abc import Collection
from typing import Any

_NUMBER = struct.Struct("!Q")
_TURN_NBYTES = 1 << 20  # of a long message, before the next link has its turn


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, message: object) -> None:
        send_to_all([self], message)

    def receive(self) -> Any:
        """Raises `EOFError` if the other end has gone."""
        (count,) = _NUMBER.unpack(read(self.socket, _NUMBER.size))
        first, *others = (
            n for (n,) in _NUMBER.iter_unpack(read(self.socket, count * _NUMBER.size))
        )
        return pickle.loads(read(self.socket, first), buffers=[*map(self._read_buffer, others)])

    def _read_buffer(self, nbytes: int) -> Any:
        import numpy as np  # here, since the pytest plugin needs none

        # Unlike a bytearray, it is not zeroed first, and it asks for huge pages.
        _read_into(self.socket, (buffer := np.empty(nbytes, np.uint8)).data)
        return buffer


def send_to_all(links: Collection[Link], message: object) -> None:
    """Its `PickleBuffer`s are not copied. All links get its end at about the same time.

    A link whose other end has gone is passed over: the next `receive` tells of that.
    """
    buffers: list[pickle.PickleBuffer] = []
    data = pickle.dumps(message, 5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    numbers = [1 + len(views), len(data), *map(len, views)]
    for view in [memoryview(b"".join([*map(_NUMBER.pack, numbers), data])), *views]:
        for start in range(0, len(view), _TURN_NBYTES):
            for link in links:
                write(link.socket, view[start : start + _TURN_NBYTES])


def write(connection: socket.socket, data: bytes | memoryview) -> None:
    try:
        connection.sendall(data, socket.MSG_NOSIGNAL)
    except OSError as error:
        if error.errno is None:  # a signal's handler has raised it
            raise


def read(connection: socket.socket, nbytes: int) -> bytearray:
    _read_into(connection, memoryview(data := bytearray(nbytes)))
    return data


def _read_into(connection: socket.socket, room: memoryview) -> None:
    while room:
        try:
            nbytes = connection.recv_into(room, 0, socket.MSG_WAITALL)
        except OSError as error:
            if error.errno is None:  # a signal's handler has raised it, or a timeout
                raise
            nbytes = 0
        if not nbytes:
            raise EOFError("the connection has ended")
        room = room[nbytes:]


def hang_up(connection: socket.socket) -> None:
    """To close it is not enough, since a forked child may have it too."""
    with connection, contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
