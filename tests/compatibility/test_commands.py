"""The commands and their flags, and what the plugin adds to pytest's."""

import sys

import pytest

import pycoll
from tests.compatibility.surface import each_entry, each_record, flags_in, help_of, output_of
from tests.support import run


@each_entry("flags")
def test_commands_keep_their_flags(name, values):
    assert name in help_of().split()
    assert set(values) <= flags_in(help_of(name))


def test_the_benchmark_is_a_module_too():
    job = run([sys.executable, "-m", "pycoll.bench", "--help"])
    assert flags_in(job.out) == flags_in(help_of("bench"))


def test_the_version():
    assert output_of("--version") == f"pycoll {pycoll.__version__}\n"


@each_record("plugin")
def test_the_plugin_keeps_its_options_and_markers(pytestconfig, record):
    for option in record["options"]:
        assert pytestconfig.getoption(option, "absent") != "absent"
    assert {name: float(pytestconfig.getini(name)) for name in record["ini"]} == record["ini"]
    markers = {line.partition("(")[0] for line in pytestconfig.getini("markers")}
    assert set(record["markers"]) <= markers


@pytest.mark.ranks(2)
@each_record("plugin")
def test_the_plugin_keeps_its_fixtures(request, record):
    for name in record["fixtures"]:
        assert request.getfixturevalue(name) is not None
