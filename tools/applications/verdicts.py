"""A pytest plugin: each rank notes its verdicts as they come, in case the job dies."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import tools.applications.no_torchvision  # noqa: F401

_FILE = Path(f"verdicts-{MPI.COMM_WORLD.rank}.jsonl").absolute()


def _note(test: str, verdict: str) -> None:
    with _FILE.open("a") as file:
        print(json.dumps([test, verdict]), file=file)


def pytest_runtest_logstart(nodeid: str) -> None:
    # Some tests draw data without a seed, and both sides must get the same.
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    _note(nodeid, "unfinished")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        _note(report.nodeid, report.outcome)


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:
        _note(report.nodeid, report.outcome)


def pytest_sessionfinish(session: pytest.Session) -> None:
    """Failed tests are verdicts. As a status, they would end the job under the other ranks."""
    if session.exitstatus == pytest.ExitCode.TESTS_FAILED:
        session.exitstatus = pytest.ExitCode.OK
