"""The environment variables. PYCOLL_TRACE is with the files that it writes."""

import os

import pytest

import pycoll
from tests.compatibility.surface import PYCOLL, each_file, load
from tests.support import run, script


@pytest.mark.ranks(2)
@each_file("surface.json")
def test_each_setting_is_read_and_takes_its_values(monkeypatch, stored):
    monkeypatch.chdir(stored.parent)  # some values name the release's files
    for variable, values in load(stored)["settings"].items():
        monkeypatch.setenv(variable, "nonsense")
        with pytest.raises(pycoll.ConfigError, match=f"{variable}|tuning file nonsense"):
            pycoll.Communicator()
        for value in values:
            monkeypatch.setenv(variable, value)
            with pycoll.Communicator() as comm:
                assert comm.allreduce([comm.rank + 1]) == [3]
        monkeypatch.delenv(variable)


def test_the_launcher_can_be_named(tmp_path):
    named = os.environ | {"PYCOLL_LAUNCHER": "no-such-launcher"}
    job = run([*PYCOLL, "run", "-n", "2", script(tmp_path, "")], named)
    assert job.status == 2 and "no-such-launcher" in job.err


@pytest.mark.parametrize(("value", "installed"), [("1", True), ("0", False)])
def test_the_exception_hook_can_be_turned_off(tmp_path, value, installed):
    path = script(tmp_path, "pycoll.world(); say(sys.excepthook is not sys.__excepthook__)")
    job = run([*PYCOLL, "run", "-n", "1", path], os.environ | {"PYCOLL_EXCEPTHOOK": value})
    assert job[:2] == (0, f"{installed}\n")
