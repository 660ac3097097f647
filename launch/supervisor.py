"""The process between a caller and its launcher, which lets nothing of the job outlive either.

SIGTERM ends the job too. Its own status is the launcher's.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time

from pycoll.launch import launcher

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_AWAITED = {signal.SIGCHLD, signal.SIGTERM}
_LINGER_SECONDS = 0.5  # for the forwarders to pass on the ranks' last words


def main() -> None:
    caller, *command = sys.argv[1:]
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # It also comes when only the thread that started this process ends, so it merely wakes it.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGCHLD)
    job = subprocess.Popen(command, preexec_fn=_prepare_launcher)
    while os.getppid() == int(caller) and job.returncode is None:
        if signal.sigwait(_AWAITED) == signal.SIGTERM:
            break
        _reap(job)
    launcher.stop(job)
    deadline = time.monotonic() + _LINGER_SECONDS
    while _reap(job):
        for pid in launcher.descendants(os.getpid()) if time.monotonic() > deadline else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
    os._exit(job.returncode if job.returncode >= 0 else 128 - job.returncode)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _prepare_launcher() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _reap(job: subprocess.Popen[bytes]) -> bool:
    """Collect the children that have ended, orphans among them. Says whether any is left."""
    try:
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == job.pid and job.returncode is None:
                job.wait()
            else:
                os.waitpid(ended.si_pid, 0)
    except ChildProcessError:
        return False
    return True
