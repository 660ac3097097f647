"""What pycoll does as the process ends.

That comes after all of the program's exit handlers, whenever they were registered. So they may
still communicate, and none of them is held up while this rank waits for its peers.
"""

import atexit
import contextlib
import gc
import io
from collections.abc import Callable

first_actions: list[Callable[[], None]] = []  # which may still run the program's code
actions: list[Callable[[], None]] = []
last_actions: list[Callable[[], None]] = []  # once all communicators are closed
final_actions: list[Callable[[], None]] = []  # which may wait for the job's other ranks
has_begun = False  # communicators are being closed


def run() -> None:
    global has_begun
    has_begun = True
    _call(actions + last_actions)


def _call(stage: list[Callable[[], None]]) -> None:
    for action in stage:
        action()


class _AfterHandlers:
    """`atexit` lets go of its handlers once it has called them all."""

    is_due = False  # multiprocessing makes a forked child let go of them without calling them

    def __call__(self) -> None:
        self.is_due = True

    def __del__(self) -> None:
        if self.is_due:
            with contextlib.ExitStack() as stages:
                stages.callback(_call, final_actions)
                stages.callback(run)
                _call(first_actions)


atexit.register(_AfterHandlers())


def open_files() -> list[io.IOBase]:
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
    ids = set(map(id, kinds))
    return [found for found in gc.get_objects() if id(type(found)) in ids]


def flush_files() -> None:
    """Python would have done so by now, had it not to wait, and the job may be killed meanwhile."""
    flush(open_files())


def flush(files: list[io.IOBase]) -> None:
    import ctypes

    for file in files:
        with contextlib.suppress(OSError, ValueError):
            # To flush a compressed file would change its bytes.
            if isinstance(getattr(getattr(file, "buffer", file), "raw", None), io.FileIO):
                file.flush()
    ctypes.CDLL(None).fflush(None)


def set_status(status: int) -> None:
    """Python has chosen its own by now. But an exit handler of C's may call `exit` again."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.exit, ctypes.c_void_p(status), None)


def pause_after_shutdown() -> None:
    """Once Python has ended, wait to be killed. That comes before mpi4py would finalize MPI."""
    import ctypes

    ctypes.pythonapi.Py_AtExit(ctypes.CDLL(None).pause)


def start_watchdog(seconds: float, status: int) -> None:
    """End the process after this time, wherever it is. It needs no interpreter and no signal."""
    import ctypes
    import struct

    library, timer, sigev_thread = ctypes.CDLL("librt.so.1"), ctypes.c_void_p(), 2
    function = ctypes.cast(library["_exit"], ctypes.c_void_p).value
    event = struct.pack("PiiP", status, 0, sigev_thread, function).ljust(64, b"\0")
    library.timer_create(1, event, ctypes.byref(timer))  # on CLOCK_MONOTONIC
    due = struct.pack("4l", 0, 0, int(seconds), int(seconds % 1 * 1e9))
    library.timer_settime(timer, 0, due, None)
