"""The hooks, options and fixture that pytest finds. They do nothing unless a test is marked."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from typing import Any

import pytest

import pycoll

WORKER_VARIABLE = "_PYCOLL_PYTEST_FOLDER"
_PARAMETER = "_pycoll_ranks"
_SHAKE_JITTER = "5ms"  # unless the test's timing has its own
_runner_key = pytest.StashKey[Any]()
# What a rank needs to know about the test that it is running.
seed_key = pytest.StashKey[int | None]()
mpi_comm_key = pytest.StashKey[Any]()
_comm_key: pytest.StashKey[pycoll.Communicator] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("pycoll", "tests on several ranks")
    limit = "the seconds that a test marked `ranks` may take (default: 120)"
    group.addoption("--ranks-timeout", type=float, metavar="SECONDS", help=limit)
    parser.addini("ranks_timeout", limit, default="120")
    group.addoption(
        "--shake",
        type=int,
        default=0,
        metavar="N",
        help="run each passing test marked `ranks` N more times, with seeded random delays",
    )
    group.addoption(
        "--shake-seed", type=int, metavar="SEED", help="run them once, with the delays of this seed"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ranks(*counts, timeout=None): run the test on each of these numbers of ranks"
    )
    config.addinivalue_line("markers", "timing(config): inject this timing into the `comm` fixture")
    if folder := os.environ.pop(WORKER_VARIABLE, None):
        from pycoll.launch.testing.worker import Worker

        config.pluginmanager.register(Worker(config, folder), "pycoll-worker")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("ranks")
    if marker is None:
        return
    counts = [
        n for arg in marker.args for n in (arg if isinstance(arg, list | tuple | range) else [arg])
    ]
    if (
        not counts
        or not all(type(n) is int and n > 0 for n in counts)
        or {*marker.kwargs} - {"timeout"}
    ):
        pytest.fail(
            f"{metafunc.definition.nodeid}: write ranks(2, 3, timeout=60) with positive counts, "
            f"not ranks with {marker.args} and {marker.kwargs}",
            pytrace=False,
        )
    metafunc.fixturenames.append(_PARAMETER)
    metafunc.parametrize(_PARAMETER, counts, ids=[f"{count}ranks" for count in counts])


def ranks_of(item: pytest.Item) -> int | None:
    callspec = getattr(item, "callspec", None)
    count: int | None = callspec.params.get(_PARAMETER) if callspec else None
    marker = item.get_closest_marker("ranks")
    if count is None and marker is not None:  # on one parameter, or a unittest method
        if len(marker.args) != 1 or type(marker.args[0]) is not int or marker.args[0] < 1:
            raise pytest.UsageError(f"{item.nodeid}: here `ranks` takes exactly one count")
        return marker.args[0]
    return count


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    ranks = ranks_of(item)
    if ranks is None:
        return None
    if _runner_key not in item.config.stash:
        from pycoll.launch.testing.runner import Runner

        item.config.stash[_runner_key] = Runner(item.session)
    item.config.stash[_runner_key].run(item, nextitem, ranks)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo is not None and seed_key in item.stash:
        error = call.excinfo.value
        report.pycoll_secondhand = isinstance(error, pycoll.PeerError)  # type: ignore[attr-defined]
        if comm := item.stash.get(_comm_key, None):
            comm.__exit__(type(error), error, None)  # releases the ranks that wait for this one
    return report


def _timing_of(item: pytest.Item) -> pycoll.Timing | None:
    from pycoll.timing.timing import as_timing

    marker, seed = item.get_closest_marker("timing"), item.stash[seed_key]
    given = marker.args[0] if marker else os.environ.get("PYCOLL_TIMING")
    timing = as_timing(given) if given else None
    if seed is None:
        return timing
    return pycoll.Timing.parse(f"jitter:{_SHAKE_JITTER} {timing or ''} seed:{seed}")


@pytest.fixture
def comm(request: pytest.FixtureRequest) -> Iterator[pycoll.Communicator]:
    """A new pycoll communicator over the test's ranks, with strict checks."""
    item = request.node
    if seed_key not in item.stash:
        pytest.fail(
            "the `comm` fixture needs a marker such as @pytest.mark.ranks(2, 3)", pytrace=False
        )
    mpi_comm = item.stash.get(mpi_comm_key, None)
    with pycoll.Communicator(mpi_comm, check="strict", timing=_timing_of(item)) as communicator:
        item.stash[_comm_key] = communicator
        yield communicator
        del item.stash[_comm_key]
