import contextlib

import pytest
from hypothesis import settings

import pycoll

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# Not a bare "mpi", which pytest-mpi would take for its marker.
@pytest.fixture(params=["shm", "mpi"], ids="over_{}".format)
def transport(request):
    return request.param


@pytest.fixture
def make(transport):
    """Makes communicators on each transport. Unlike `comm`, these take the compiled shortcuts."""
    with contextlib.ExitStack() as stack:

        def make(**settings):
            settings = {"transport": transport, "timeout": 60} | settings
            return stack.enter_context(pycoll.Communicator(**settings))

        yield make


@pytest.fixture
def fast(make):
    return make()
