"""The compiled core: messages through shared memory, and an executor of plans over them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from pycoll.transport.mpi import MpiLink
from pycoll.transport.tiling import Layout, Tiling

DONE: int
BLOCKED: int
PAUSED: int
MISMATCH: int
LOST: int
WINDOWS: int
VECTOR_INSTRUCTIONS: str

def part_nbytes(members: int, cells: int, outbox_nbytes: int) -> int:
    """The size of one rank's part of the segment."""

def pull(pid: int, into: NDArray[Any], address: int) -> bool:
    """Copy out of another process; false if the kernel refuses."""

def copy(into: NDArray[Any], source: NDArray[Any] | None, streams: bool) -> None:
    """Copy as the executor does, through the cache or past it; with no source, store zeros."""

def set_bfloat16(dtype: np.dtype[Any]) -> None:
    """From now on the shortcuts scatter and broadcast this dtype too."""

def bytes_of(x: object) -> NDArray[np.uint8] | None:
    """A writable, contiguous vector of numbers as bytes; `None` for anything else."""

def load(words: NDArray[np.uint64], index: int) -> int:
    """Atomic, and ordered with everything around it."""

def exchange(words: NDArray[np.uint64], index: int, value: int) -> int:
    """Atomic, and ordered with everything around it. Returns the old value."""

@final
class Program:
    """An encoded plan with its tiling and kernels. A `set_` method is false if it has no kernel."""

    def __init__(
        self,
        code: NDArray[np.int32],
        itemsizes: Sequence[int],
        tiling: Tiling,
        direct_stride: int,
        is_header: bool,
    ) -> None: ...
    def share_work(self) -> None:
        """Let the one reader, whenever it is idle, fetch a slice straight from the input."""
    def set_fold(self, function: np.ufunc, dtype: np.dtype[Any]) -> bool: ...
    def set_load(self, name: str) -> bool: ...
    def set_store(self, name: str, divisor: float) -> bool: ...
    def set_identity(self, value: bytes) -> None: ...

@final
class Executor:
    """This rank's end of a host's segment. `offsets` is `None` for ranks on other hosts."""

    signature: int
    @property
    def stamp(self) -> float:
        """The stamp of the last message read."""
    @property
    def moves(self) -> int:
        """Rises whenever a message is written or taken."""
    @property
    def culprit(self) -> int:
        """The peer behind the last `MISMATCH` or `LOST`."""
    def __init__(
        self,
        segment: NDArray[np.uint8],
        rank: int,
        offsets: Sequence[int | None],
        pids: Sequence[int],
        cells: int,
        outbox_nbytes: int,
        crowded: bool,
        stream_from: int,
    ) -> None: ...
    def set_gateway(self, mpi: MpiLink) -> None:
        """How to reach the ranks that have no part in the segment."""
    def still_needs(self) -> set[int]:
        """The peers that the rest of the current slice reads from."""
    def start(
        self,
        program: Program,
        source: NDArray[Any] | None,
        result: NDArray[Any] | None,
        layout: Layout,
        call: int,
    ) -> None: ...
    def run(self, patient: bool) -> int:
        """Go on with the started plan. If `patient`, wait about a millisecond for each peer."""
    def write(
        self,
        peers: Sequence[int],
        data: NDArray[np.uint8],
        stable: bool,
        direct: bool,
        stamps: Sequence[float],
    ) -> bool:
        """False if there is no room yet."""
    def read(self, peer: int, spare: NDArray[np.uint8]) -> tuple[int, NDArray[np.uint8]]:
        """A status, and the peer's next message: in `spare`, or where it lies until `take`."""
    def take(self, peer: int, keep: bool) -> bool:
        """Finish reading. False if the peer gave up meanwhile, so the bytes cannot be trusted."""
    def settled(self) -> bool:
        """Whether peers have finished reading this rank's own buffers."""
    def doze(self, seconds: float) -> None:
        """Sleep until what last blocked can go on, the doorbell rings, or the time is up."""
    def ring(self, peer: int) -> None: ...
    def answer_doorbell(self) -> bool: ...
    def abandon(self) -> None: ...
    def reset(self) -> None: ...
    def set_window(self, index: int, memory: NDArray[np.uint8] | None) -> None: ...
    def set_log(self, log: NDArray[np.int64] | None, tag: int) -> None: ...

@final
class Shortcuts:
    """Runs the common cases of a communicator's blocking collectives."""

    def __init__(self, executor: Executor, ledger: object, gate: object, host: object) -> None: ...
    def close(self) -> None: ...
    def fold_vectors(
        self, collective: str, x: object, out: object, op: object, root: object
    ) -> bool: ...

def stand_in(
    shortcuts: Shortcuts,
    collective: str,
    general: Callable[..., Any],
    positional: Sequence[str],
    defaults: Mapping[str, object],
    doc: str,
) -> Callable[..., Any]:
    """A function that tries the shortcut, and else calls `general` with the same arguments."""
