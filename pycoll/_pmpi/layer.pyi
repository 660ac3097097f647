from typing import Protocol

IS_SUPPORTED: bool  # on this processor, with this C library
ANY: int  # in place of a source or a tag
NONE: int  # in place of a peer

class Listener(Protocol):
    def before_start(self) -> None: ...
    def after_start(self, has_started: bool, has_threads: bool) -> None: ...
    def before_finalize(self) -> None: ...
    def control(self, level: int) -> None: ...
    def before_abort(self) -> None: ...

class Observer(Protocol):
    def before(self, call: Invocation) -> None: ...
    def after(self, call: Invocation) -> None: ...
    def read_clock(self, real: float) -> float: ...

def bind(library: int, abi: dict[str, object]) -> str | None:
    """Find MPI's functions by its library's handle. Returns one that is needed and missing."""

def listen(new: Listener | None) -> None: ...
def check(
    timeout: float, warn_seconds: float, command: list[bytes], environment: list[bytes]
) -> None:
    """Before MPI starts. `command` judges the ranks' reports."""

def observe(new: Observer | None) -> None: ...
def time_packing(is_on: bool) -> None:
    """Whether operations get their `packing_seconds`."""

def take_measuring_seconds() -> float:
    """The processor time that this thread has spent on those since it last asked."""

def end_set_up() -> None:
    """Messages number the world's calls and children from here."""

def has_started() -> bool: ...
def is_running() -> bool: ...
def silence(change: int) -> None:
    """While the sum is above zero, this thread's calls are checked, but not counted or observed."""

def note_exit(is_waiting: bool, has_failed: bool) -> None:
    """Whether this thread only waits for the other ranks to end."""

class Form:
    """A row of the table in `src/calls.h`."""

    name: str
    pattern: str
    is_blocking: bool
    is_persistent: bool
    polls: bool

class Operation(Form):
    """What a call starts. It is valid only within the observer's method. Peers are ranks of
    its communicator."""

    serial: int  # the same from its start to its end
    comm: int  # the same on all ranks; 0 if it has processes from outside the job
    nbytes: int
    packing_seconds: float  # that MPI takes over its derived datatypes
    dest: int
    send_tag: int
    source: int
    receive_tag: int
    is_synchronous: bool
    is_buffered: bool
    takes_message: bool
    request: int
    is_done: bool
    found: tuple[int, int, int]  # the source, tag and bytes of what it has received
    key: tuple[int, int]  # of a collective: the same on all ranks
    root: int
    blocks: int | tuple[int, ...]  # the bytes of each rank's part
    pairs: tuple[list[tuple[int, int]], list[tuple[int, int]]] | None  # or to and from each peer
    group: list[int]  # of a window's Post or Start, as the world numbers them

    def about_comm(self) -> tuple[str, int, int, list[int]]:
        """Its name, this rank, how many peers it has, and the world's number for each member."""

    def has_message(self, source: int) -> bool: ...
    def narrow(self, source: int) -> None:
        """Have a receive or a probe from any source ask for this one. Not a persistent one."""

class Invocation(Form):
    operations: list[Operation | None]  # `None` for a request that is inactive or unknown
    has_failed: bool
    requests: list[int]  # of a wait or a test; 0 for one that is inactive
    needs_all: bool
    takes_one: bool

    def hold(self, index: int) -> None:
        """Hide this request from MPI, for this call."""

    def skip(self) -> None:
        """Answer a poll with no."""

def ask(request: int) -> tuple[int, int] | None:
    """Its source and tag, if MPI has finished with it. The source is `NONE` if it was cancelled.

    Not for a persistent request, which MPICH and Intel MPI would then take for inactive.
    """

def restart_tally(origin: float) -> None: ...
def count(is_on: bool) -> None: ...
def enter_tally() -> float: ...
def leave_tally(name: str | None, nbytes: int, began: float) -> None:
    """For a call that pycoll has run."""

def read_tally() -> tuple[list[tuple[str, str, int, bool, int, int, float]], float, bytes]:
    """Each call's name, file, line, whether pycoll ran it, count, bytes and seconds. Then the
    width of a bin, and for each bin the seconds of it that were spent in calls."""
