import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import pycoll

pytest.register_assert_rewrite("tests.support")

from tests import rig  # noqa: E402
from tests.support import WAYS  # noqa: E402

# Each of thousands of ranks would start a thread of OpenBLAS's, which spins for a while.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# Not a bare "mpi", which pytest-mpi would take for its marker.
@pytest.fixture(params=["shm", "mpi"], ids="over_{}".format)
def transport(request):
    return request.param


@pytest.fixture
def make(transport):
    """Makes communicators on each transport. Unlike `comm`, these have no strict checks."""
    with contextlib.ExitStack() as stack:

        def make(**settings):
            settings = {"transport": transport, "timeout": 60} | settings
            return stack.enter_context(pycoll.Communicator(**settings))

        yield make


@pytest.fixture(params=["real"] if os.environ.get("REAL_HOSTS") else WAYS, ids="over_{}".format)
def anyway(request, monkeypatch):
    """As `make`, and on two hosts too: pretended ones, or real when test_two_hosts.py runs it."""
    for name, value in WAYS.get(request.param, {}).items():
        monkeypatch.setenv(name, value)
    with contextlib.ExitStack() as stack:
        yield lambda **given: stack.enter_context(pycoll.Communicator(**{"timeout": 60} | given))


@pytest.fixture
def fast(make):
    return make()


@pytest.fixture
def layout():
    return "a,b"


@pytest.fixture
def hosts(layout):
    try:
        with rig.hosts(rig.letters_of(layout)) as made:
            yield made
            for name in made.names.values():  # a cut link leaves the far ranks to their timeout
                for pid in rig.ip("netns", "pids", name).split():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
    except rig.NoRightsError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def plain_path(tmp_path_factory):
    """A folder with pycoll in it as it installs where nothing can be compiled."""
    folder = tmp_path_factory.mktemp("plain")
    skipped = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(Path(pycoll.__file__).parent, folder / "pycoll", ignore=skipped)
    return str(folder)
