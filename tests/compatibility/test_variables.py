"""The environment variables. PYCOLL_TRACE is with the files that it writes."""

import os

import pytest

import pycoll
from tests.compatibility.surface import PYCOLL, RELEASED
from tests.support import run, script

SETTINGS = {
    "PYCOLL_TRANSPORT": ["auto", "shm", "mpi"],
    "PYCOLL_ALGORITHMS": ["scan=chain,allreduce=ring"],
    "PYCOLL_ORDERED": ["1", "0", "true", "false"],
    "PYCOLL_CHECK": ["fast", "strict"],
    "PYCOLL_TIMEOUT": ["60", "59.5"],
    "PYCOLL_PROGRESS": ["calls", "thread"],
    "PYCOLL_TIMING": ["ethernet-10g", "latency:1us", RELEASED / "timing.xml"],
    "PYCOLL_TUNING": [RELEASED / "tuning.bin"],
    "PYCOLL_PRETEND_HOSTS": ["0,1", "0"],
}


@pytest.mark.ranks(2)
@pytest.mark.parametrize("variable", SETTINGS)
def test_a_setting_is_read_and_takes_its_values(monkeypatch, variable):
    monkeypatch.setenv(variable, "nonsense")
    with pytest.raises(pycoll.ConfigError, match=f"{variable}|tuning file nonsense"):
        pycoll.Communicator()
    for value in SETTINGS[variable]:
        monkeypatch.setenv(variable, str(value))
        with pycoll.Communicator() as comm:
            assert comm.allreduce([comm.rank + 1]) == [3]


def test_the_launcher_can_be_named(tmp_path):
    named = os.environ | {"PYCOLL_LAUNCHER": "no-such-launcher"}
    job = run([*PYCOLL, "run", "-n", "2", script(tmp_path, "")], named)
    assert job.status == 2 and "no-such-launcher" in job.err


@pytest.mark.parametrize(("value", "installed"), [("1", True), ("0", False)])
def test_the_exception_hook_can_be_turned_off(tmp_path, value, installed):
    path = script(tmp_path, "pycoll.world(); say(sys.excepthook is not sys.__excepthook__)")
    job = run([*PYCOLL, "run", "-n", "1", path], os.environ | {"PYCOLL_EXCEPTHOOK": value})
    assert job[:2] == (0, f"{installed}\n")
