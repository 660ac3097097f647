"""How much shared memory a communicator has for each purpose. Pages cost nothing until touched."""

from __future__ import annotations

from pycoll.transport.plan import MESSAGES_PER_PAIR, SLICES_PER_OUTBOX

_LEAST_OUTBOX_NBYTES, _MOST_OUTBOX_NBYTES = 2 << 20, 8 << 20
_OUTBOX_PER_PEER_NBYTES = 64 << 10  # a slice is cut into a piece for each rank
# Deep rings let a rank that only sends run far ahead, which spares crowded ranks a context switch
# for each call.
_CELLS_PER_RANK = 1 << 14
_CELLS_PER_PAIR = 1 << 10
_LEAST_PIPE_NBYTES = 32 << 10  # which holds the longest head beside an eager payload
# A store is up to three times as slow while the line's last reader has it in its own cache, so a
# pipe should be longer than a core's L2.
_MESSAGES_NBYTES, _MESSAGES_PER_PAIR_NBYTES = 4 << 20, 2 << 20
OVERFLOW_NBYTES = 256 << 20  # of short messages that wait for a receiver which is away
OVERFLOW_WINDOW_NBYTES = 2 << 20


def _share(budget: int, members: int, least: int, most: int) -> int:
    return min(1 << max(budget // members, least).bit_length() - 1, most)


def outbox_nbytes(members: int) -> int:
    wanted = members * _OUTBOX_PER_PEER_NBYTES
    return _share(wanted, 1, _LEAST_OUTBOX_NBYTES, _MOST_OUTBOX_NBYTES)


def max_slice_nbytes(members: int) -> int:
    """Half the outbox is headroom: no message wraps round its end, and slots are freed whole."""
    return outbox_nbytes(members) // (2 * SLICES_PER_OUTBOX)


def cells_per_pair(members: int) -> int:
    return _share(_CELLS_PER_RANK, members, MESSAGES_PER_PAIR, _CELLS_PER_PAIR)


def pipe_nbytes(members: int, for_messages: bool) -> int:
    """Only point to point is streamed fast enough to gain from a long pipe."""
    if not for_messages:
        return _LEAST_PIPE_NBYTES
    return _share(_MESSAGES_NBYTES, members, _LEAST_PIPE_NBYTES, _MESSAGES_PER_PAIR_NBYTES)
