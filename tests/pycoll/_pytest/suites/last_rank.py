"""Each test goes wrong on its last rank alone."""

import gc
import os
import signal
import sys
import threading
import time
import unittest
import warnings

import pytest
from mpi4py import MPI

LAST = MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1
pytestmark = pytest.mark.ranks(int(os.environ["COUNT"]))


def check():
    assert not LAST, "the cause"


@pytest.fixture
def bad_setup():
    check()


@pytest.fixture
def bad_teardown():
    yield
    check()


@pytest.fixture(scope="class")
def bad_class_teardown():
    yield
    check()


def test_assertion():
    assert ["same", LAST] == ["same", False], "the cause"


def test_setup(bad_setup):
    pass


def test_teardown(bad_teardown):
    pass


class TestClass:
    def test_class_teardown(self, bad_class_teardown):
        pass


class TestUnit(unittest.TestCase):
    def test_unittest_subtest(self):
        for n in range(3):
            with self.subTest(n=n):
                self.assertFalse(LAST and n == 1, "the cause")  # noqa: PT009


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="no subtests")
def test_subtest(comm, subtests):
    for n in range(3):
        with subtests.test(n=n):
            assert comm.allreduce(n) == n * comm.size
            assert not (LAST and n == 1), "the cause"


def test_system_exit():
    if LAST:
        sys.exit(0)


@pytest.mark.filterwarnings("error")
def test_warning_as_error():
    if LAST:
        warnings.warn("the cause", stacklevel=1)


@pytest.mark.filterwarnings("error")
def test_thread():
    thread = threading.Thread(target=check)
    thread.start()
    thread.join()


@pytest.mark.filterwarnings("error")
def test_unraisable():
    type("Dying", (), {"__del__": lambda self: check()})()
    gc.collect()


@pytest.mark.xfail(raises=KeyError)
def test_other_than_expected():
    check()
    raise KeyError


@pytest.mark.skipif(not LAST, reason="idle")
def test_while_the_others_skip():
    check()


def test_dies_long_after_the_others_skip():
    if not LAST:
        pytest.skip("idle")
    time.sleep(3.5)
    os._exit(1)


def test_dies_quietly():
    if LAST:
        os._exit(0)


def test_dies_by_signal():
    if LAST:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
