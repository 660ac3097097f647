"""The fixtures. Importing this starts neither MPI nor NumPy."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pytest

import pycoll
from pycoll.launch.testing import markers

if TYPE_CHECKING:
    from mpi4py import MPI


class Place(NamedTuple):
    """Where the running test is. `plain` is the same ranks as `world`, but never slowed."""

    world: MPI.Intracomm
    plain: MPI.Intracomm
    timing: str | None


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
    with pycoll.Communicator(place.plain, check="strict", timing=place.timing or None) as made:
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
