"""The commands and their flags, and what the plugin adds to pytest's."""

import sys

import pytest

import pycoll
from tests.compatibility.surface import RECORD, flags_in, output_of
from tests.support import run


@pytest.mark.parametrize("command", RECORD["flags"])
def test_flags(command):
    assert set(RECORD["flags"][command]) <= flags_in(output_of(command, "--help"))


def test_the_benchmark_is_a_module_too():
    job = run([sys.executable, "-m", "pycoll.bench", "--help"])
    assert set(RECORD["flags"]["bench"]) <= flags_in(job.out)


def test_version_and_help():
    assert output_of("--version") == f"pycoll {pycoll.__version__}\n"
    assert set(RECORD["flags"]) <= set(output_of("--help").split())


def test_the_plugin(pytestconfig):
    for option in ("--ranks-timeout", "--shake", "--shake-seed"):
        assert pytestconfig.getoption(option, "absent") != "absent"
    assert float(pytestconfig.getini("ranks_timeout")) == 120
    markers = {line.partition("(")[0] for line in pytestconfig.getini("markers")}
    assert {"ranks", "timing"} <= markers
