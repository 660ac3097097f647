"""The end of an MPI job in which a rank has failed.

The rank ends as it would under plain Python, and so do its peers, for as long as they take. The job
is aborted only if all that are left wait inside MPI, and only once this interpreter has shut down.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from types import FrameType, ModuleType, TracebackType
from typing import Any

from pycoll._system import stacks
from pycoll._util import destructors, exits
from pycoll._util.interrupts import suppress
from pycoll._util.text import truth_of
from pycoll._util.warnings import Reminder, warn, warn_of_wait
from pycoll.errors import CollectiveTimeoutError, DeadlockError, MismatchError, PeerError
from pycoll.transport.mpi import neighbours, process
from pycoll.transport.mpi.activity import Activity, Communicators, may_be_called_by_mpi, written
from pycoll.transport.mpi.library import MPI
from pycoll.transport.mpi.rollcall import Notice, RollCall, Watch

ExceptHook = Callable[[type[BaseException], BaseException, TracebackType | None], Any]

GRACE_SECONDS = 10.0  # for peers to end, where there is no roll call to ask them by
_PEERS_SECONDS = 1.5  # for the interpreters of ranks that have ended to shut down, before an abort
_SHUTDOWN_SECONDS = 4.0  # for this one, whose destructors may make collective calls
_FLUSH_SECONDS = 0.02  # a wait at exit that takes this long flushes the program's files
_POLL_SECONDS = 0.005

communicators = Communicators()
_activity = Activity(communicators)
_pid = os.getpid()
_lock = threading.RLock()  # for the roll call
_roll: RollCall | None = None
_opening: RollCall | None = None
_watch: Watch | None = None
_hook: ExceptHook | None = None
_is_installed = _is_in_mpi = _is_aborting = _has_met = False
_is_effect = False  # of another rank's end
_thread_level = 0
_status = 0  # not 0 once this rank has failed
_failed_at = 0.0
_waited_from: float | None = None


def has_peers() -> bool:
    return process.is_running() and os.getpid() == _pid and MPI.COMM_WORLD.size > 1


def _is_wanted() -> bool:
    interactive = sys.flags.inspect or hasattr(sys, "ps1")
    return not interactive and truth_of(os.environ.get("PYCOLL_EXCEPTHOOK", "")) is not False


# Setting up.


def include(given: Communicators) -> None:
    global communicators, _activity
    communicators, _activity = given, Activity(given)


def install() -> None:
    """For a program that uses pycoll. It may be called again, and must be once MPI runs."""
    global _hook, _is_installed, _is_in_mpi, _pid
    if not _is_installed:
        _is_installed, _pid = True, os.getpid()
        exits.first_actions.append(_run_destructors)
    if _is_wanted() and sys.excepthook is not _hook:
        sys.excepthook = _hook = _hook_around(sys.excepthook)
    if process.is_running() and not _is_in_mpi:
        _is_in_mpi = True
        process.before_finalize(close_all)
        _note_abort_status(sys.modules["mpi4py.MPI"])


def needs_roll_call() -> bool:
    return _roll is None and _opening is None and has_peers()


def open_roll_call(world: Any, wait: Callable[[Callable[[], bool]], None]) -> None:
    """Collective. `world` has the ranks of the job in their order, and no attribute to copy."""
    global _opening, _thread_level
    _thread_level = MPI.Query_thread()
    _opening = RollCall(world, neighbours.card(neighbours.listen(_on_nudge)))
    wait(_try_to_open)


def _try_to_open() -> bool:
    global _opening, _roll
    if _opening is not None and _opening.try_to_open():
        _roll, _opening = _opening, None
    return _opening is None


def _finish_opening() -> None:
    """If a signal has cut that short here, it may still have gone well on the others."""
    deadline = time.monotonic() + _PEERS_SECONDS
    while not _try_to_open() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def close_all() -> None:
    """As MPI is finalized."""
    communicators.close_all()
    _meet()


def _note_abort_status(mpi: ModuleType) -> None:
    """`python -m mpi4py` aborts the job after a non-zero exit. It has a setter for that, only."""
    setter = mpi._set_abort_status

    def note(status: int) -> None:
        setter(status)
        if isinstance(sys.exception(), SystemExit) and not _is_aborting:
            note_exit(SystemExit(status))

    vars(mpi)["_set_abort_status"] = note


def _hook_around(previous: ExceptHook) -> ExceptHook:
    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        # A program may call the hook itself, and carry on.
        if _status or error is not getattr(sys, "last_value", None) or not has_peers():
            previous(kind, error, trace)
            return
        # In one write, or the tracebacks of ranks that fail together come out shuffled.
        try:
            with contextlib.redirect_stderr(io.StringIO()) as text:
                previous(kind, error, trace)
        finally:
            fail(error, text.getvalue())

    return hook


# Failing.


def note_exit(stop: SystemExit) -> None:
    """The program is ending by this."""
    if stop.code not in (0, None) and not _status and has_peers():
        fail(stop, None)


def has_failed() -> bool:
    return bool(_status)


def is_cut_short() -> bool:
    """Whether the ranks will not all reach the end."""
    return _is_aborting or _roll is not None or bool(_status and not _has_met)


def fail(error: BaseException, report: str | None) -> None:
    """This rank is ending by `error`. Print `report`, unless another rank has said the same."""
    global _is_effect, _status, _failed_at, _watch
    code = error.code if isinstance(error, SystemExit) else None
    code = int(code) if isinstance(code, int) else 1
    _status = 130 if isinstance(error, KeyboardInterrupt) else code
    _is_effect, _failed_at = isinstance(error, PeerError), time.monotonic()
    with _lock:
        is_news = True
        try:
            is_news = _roll is None or _is_news(_roll, error)
        finally:
            if report and is_news:
                sys.stderr.write(report)
                sys.stderr.flush()
        if _roll is None:
            return
        watches = not any(notice.watches for notice in _roll.failures.values())
        if is_news or watches:
            printed = None if report is None else _summary(error)
            missing = tuple(communicators.missing())
            _roll.tell(Notice("failed", _status, printed, watches, missing))
        if watches:
            _watch = Watch(_roll)
            if not exits.has_begun:
                may_ask = _thread_level == MPI.THREAD_MULTIPLE
                _start(_watch_shutdown if may_ask else partial(_watch_without_mpi, _roll))


def _start(action: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # some Pythons start no thread at exit
        threading.Thread(target=action, name="pycoll exit", daemon=True).start()


def _summary(error: BaseException) -> str:
    """The same for the ranks that share one of pycoll's errors, each in its own words."""
    if isinstance(error, DeadlockError):
        return "deadlock"
    if isinstance(error, CollectiveTimeoutError):
        return f"timeout {error.missing}"
    return str(error).partition("\n")[0] if isinstance(error, MismatchError) else ""


def _is_news(roll: RollCall, error: BaseException) -> bool:
    """Many ranks have these errors, so they take turns. One that has the cause goes first."""
    turn = 0.2 * min(roll.rank, 5) + 0.3 * _is_effect if _is_effect or _summary(error) else 0.0
    while True:
        roll.listen()
        printed = {notice.printed for notice in roll.failures.values()} - {None}
        if printed and (_is_effect or (_summary(error) and _summary(error) in printed)):
            return False
        if time.monotonic() > _failed_at + turn:
            return True
        time.sleep(_POLL_SECONDS)


# Watching.


def answer_roll_call() -> None:
    """From within a call, or the progress thread: tell a failed rank if this one is getting on."""
    _answer(_activity.has_worked)


def _answer(is_working: Callable[[], bool]) -> None:
    if _roll is not None and _roll.is_pinged() and _lock.acquire(blocking=False):
        try:
            if _roll is not None:
                _roll.answer(_waited_from is None and is_working())
        finally:
            _lock.release()


def ask_for_samples(ranks: Collection[int]) -> None:
    """Of the stacks of these ranks of the world. They come to `samples`."""
    with _lock:
        if _may_use_roll_call() and _roll is not None:
            _roll.ask(ranks)


def samples() -> dict[int, bytes]:
    with _lock:
        return dict(_roll.samples()) if _may_use_roll_call() and _roll is not None else {}


def _may_use_roll_call() -> bool:
    return has_peers() and (_thread_level == MPI.THREAD_MULTIPLE or MPI.Is_thread_main())


def _on_nudge(number: int, frame: FrameType | None) -> None:
    """This may run anywhere, even in a callback of MPI's, from which MPI must not be called."""
    if _roll is None or not _roll.is_pinged() or _waited_from is not None or os.getpid() != _pid:
        return
    answer = partial(_answer, _activity.has_advanced)
    if _thread_level == MPI.THREAD_MULTIPLE:
        _start(answer)
    elif not (
        may_be_called_by_mpi(frame)
        or _lock._is_owned()  # type: ignore[attr-defined]
        or (_thread_level == MPI.THREAD_SERIALIZED and threading.active_count() > 1)
    ):
        answer()


def _are_peers_stuck(worked_at: float) -> bool:
    global _watch
    with _lock:
        if _roll is None:
            return False
        _roll.listen()
        if any(notice.watches and rank < _roll.rank for rank, notice in _roll.failures.items()):
            _watch = None
        missing = {*communicators.missing()}.union(*(n.missing for n in _roll.failures.values()))
        return _watch is not None and _watch.are_peers_stuck(worked_at, missing)


def _watch_shutdown() -> None:
    """This rank's threads, handlers and destructors may wait for peers that wait for it."""
    worked_at, activity = 0.0, Activity(communicators)
    while _watch is not None and _waited_from is None:
        time.sleep(10 * _POLL_SECONDS)
        if has_worked := activity.has_worked():
            worked_at = time.monotonic()
        if _are_peers_stuck(worked_at) and not has_worked and _waited_from is None:
            exits.flush_files()
            _announce_abort()
            MPI.COMM_WORLD.Abort(_status)


def _watch_without_mpi(roll: RollCall) -> None:
    """This thread may not ask the peers. It can only see whether those of its host are writing."""
    worked_at, activity, output = time.monotonic(), Activity(communicators), None
    while _waited_from is None and not exits.has_begun:
        before, output = output, [written(pid) for pid in roll.neighbours.values()]
        if activity.has_worked() or output != before:
            worked_at = time.monotonic()
        elif time.monotonic() > worked_at + GRACE_SECONDS:
            exits.flush_files()
            warn(f"rank {roll.rank} has failed, and ends the job: it is stuck in MPI")
            os._exit(_status)
        time.sleep(10 * _POLL_SECONDS)


def should_stop_waiting() -> bool:
    """Every wait at exit asks this at each turn. True once the job is to be aborted."""
    global _waited_from
    now = time.monotonic()
    if _waited_from is None:
        _waited_from = now
    elif 0 < _waited_from < now - _FLUSH_SECONDS:
        _waited_from = 0.0
        exits.flush_files()
    if _roll is None:
        return bool(_status) and now > _failed_at + GRACE_SECONDS
    if not _is_aborting and _are_peers_stuck(0.0):
        abort_after_shutdown()
    return _is_aborting or _roll.is_aborting


def _announce_abort() -> None:
    with _lock:
        warn(f"rank {MPI.COMM_WORLD.rank} has failed, and ends the job: the others cannot finish")
        if _roll is not None:
            _roll.tell(Notice("aborting"))
            deadline = time.monotonic() + _PEERS_SECONDS
            while time.monotonic() < deadline:
                _roll.listen()
                time.sleep(_POLL_SECONDS)


def abort_after_shutdown(status: int = 0) -> None:
    """mpi4py then aborts in place of finalizing, from `Py_AtExit`."""
    global _is_aborting
    from mpi4py.run import set_abort_status

    _is_aborting, status = True, _status or status
    set_abort_status(status)
    try:
        _announce_abort()
    finally:
        exits.start_watchdog(_SHUTDOWN_SECONDS, status)


# Ending.


def note_uncaught_error() -> None:
    """At exit, since the program may have put a hook of its own in place of ours."""
    error = getattr(sys, "last_value", None)
    if error is not None and not _status and has_peers() and _is_wanted() and _is_uncaught(error):
        fail(error, "")


def _is_uncaught(error: BaseException) -> bool:
    """pytest and debuggers set `last_value` too, to an error that they have caught."""
    return error.__traceback__ is not None and error.__traceback__.tb_frame.f_back is None


def _run_destructors() -> None:
    if has_peers():
        note_uncaught_error()
        destructors.run()


def _meet() -> None:
    """Wait for all ranks to end, as MPI_Finalize would."""
    global _roll, _has_met
    stacks.stop_answers()
    if not has_peers():
        return
    _finish_opening()
    if (roll := _roll) is None:
        return
    reminder = Reminder(lambda: warn_of_wait(roll.rank, "at exit for the other ranks"))
    began = time.monotonic()
    while not should_stop_waiting():
        with _lock:
            if roll.try_to_close():
                _roll = None
                break
        if _watch is not None:
            reminder.check()
        time.sleep(min((time.monotonic() - began) / 8, _POLL_SECONDS))
    _has_met = True
    # A launcher reports the first rank's status, or a mixture of all. It is to be the cause's.
    causes = [notice.status for notice in roll.failures.values() if notice.status != 1]
    if _is_effect and causes:
        exits.set_status(causes[0])


def _is_imported_by_the_program() -> bool:
    """As against by torch or pytest, which import the package because it is installed."""
    package = sys.modules["pycoll"]
    return (
        "Communicator" in vars(package)
        or "world" in vars(package)
        or any(
            value is package
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType and name.partition(".")[0] != "pycoll"
            for value in list(vars(module).values())
        )
    )


def end() -> None:
    """The very last that pycoll does in any process that has imported it."""
    global _hook
    _hook = None  # it holds the program's own, and with that its variables
    stacks.stop_answers()
    if not has_peers():
        return
    # Without a roll call, peers may still be waiting for this rank to make a communicator.
    if not _is_installed and not (hasattr(sys, "last_value") and _is_imported_by_the_program()):
        return
    note_uncaught_error()
    try:
        _meet()
    except KeyboardInterrupt:
        abort_after_shutdown(130)
    if _roll is not None and _roll.is_aborting and not _is_aborting:
        # Open MPI 5.0's launcher can hang if the abort finds a rank inside MPI_Finalize.
        exits.pause_after_shutdown()
        exits.start_watchdog(GRACE_SECONDS, _status or 1)
    elif _status and not (_has_met or _is_aborting):
        exits.flush_files()
        exits.start_watchdog(max(_failed_at + GRACE_SECONDS - time.monotonic(), 2.0), _status)
