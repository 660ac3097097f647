"""The fixtures. Importing this starts neither MPI nor NumPy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pytest

import pycoll
from pycoll._pytest import markers

if TYPE_CHECKING:
    from mpi4py import MPI


class Place(NamedTuple):
    """Where the running test is. `plain` is the same ranks as `world`, but never slowed."""

    world: MPI.Intracomm
    plain: MPI.Intracomm
    timing: str | None


class Parent:
    """Makes each test's `comm` with `dup`, which costs far less than connecting the ranks again.

    It is for ranks that are replaced whenever a test leaves them out of step.
    """

    _comm: pycoll.Communicator | None = None

    def child(self, place: Place) -> pycoll.Communicator:
        # A `dup` would not read these again, and a test may have set one, on any rank.
        has_settings = place.timing or any(map(_is_setting, os.environ))
        if place.plain.allreduce(bool(has_settings)):
            return _connect(place)
        if self._comm is None:
            self._comm = _connect(place)
        return self._comm.dup()


def _is_setting(variable: str) -> bool:
    return variable.startswith("PYCOLL_") and variable != "PYCOLL_LAUNCHER"


def _connect(place: Place) -> pycoll.Communicator:
    return pycoll.Communicator(place.plain, check="strict", timing=place.timing or None)


parent_key = pytest.StashKey[Parent]()
place_key = pytest.StashKey[Place]()
comm_key: pytest.StashKey[pycoll.Communicator] = pytest.StashKey()


def _place(request: pytest.FixtureRequest, whole_job_will_do: bool = True) -> Place:
    if place_key in request.config.stash:
        return request.config.stash[place_key]
    if whole_job_will_do and markers.under_own_launcher(request.config):
        from mpi4py import MPI

        return Place(MPI.COMM_WORLD, MPI.COMM_WORLD, None)
    pytest.fail(
        f"the `{request.fixturename}` fixture needs a marker such as @pytest.mark.ranks(2, 3)",
        pytrace=False,
    )


@pytest.fixture
def comm(request: pytest.FixtureRequest) -> Iterator[pycoll.Communicator]:
    """A new pycoll communicator over the test's ranks, with strict checks."""
    place = _place(request, whole_job_will_do=False)
    parent = request.config.stash.get(parent_key, None)
    with parent.child(place) if parent else _connect(place) as made:
        request.node.stash[comm_key] = made
        yield made
        del request.node.stash[comm_key]


@pytest.fixture(scope="session")
def mpi_comm(request: pytest.FixtureRequest) -> MPI.Intracomm:
    """The mpi4py communicator of exactly the test's ranks."""
    return _place(request).world


@pytest.fixture
def shared_tmp_path(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Path:
    """One new folder, the same on every rank."""
    ranks = _place(request).plain
    folder: Path = ranks.bcast(tmp_path_factory.mktemp("shared") if ranks.rank == 0 else None)
    return folder
