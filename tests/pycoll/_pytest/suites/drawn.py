"""Hypothesis, with no seed of its own."""

import importlib
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule
from mpi4py import MPI

RANK = MPI.COMM_WORLD.rank
pytestmark = pytest.mark.ranks(2)
settings.register_profile("few", max_examples=30, derandomize=False)
settings.load_profile("few")

if RANK == 1:  # hypothesis draws the constants that it finds in modules
    Path("only_here.py").write_text(f"WORDS = {[f'word {n}' for n in range(50)]}")
    importlib.invalidate_caches()
    importlib.import_module("only_here")


@settings(max_examples=200)
@given(st.text(), st.data())
def test_same(comm, text, data):
    drawn = (text, data.draw(st.integers()))
    assert comm.allgather_object(drawn) == [drawn] * 2


@given(st.integers())
def test_assumes(mpi_comm, n):
    assert mpi_comm.allgather(n) == [n] * 2
    assume(RANK == 0 or n % 2)


class Machine(RuleBasedStateMachine):
    @rule(n=st.integers())
    def step(self, n):
        assert MPI.COMM_WORLD.allgather(n) == [n] * 2


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=5, stateful_step_count=5, deadline=None)


@settings(max_examples=200)
@given(st.integers(0, 10**6))
def test_shrinks(mpi_comm, n):
    total = mpi_comm.allreduce(n)
    assert RANK == 0 or total < 2000


@settings(max_examples=200)
@given(st.integers(0, 10**6))
def test_shrinks_while_peers_wait(comm, n):
    assert RANK == 0 or n < 1000
    comm.barrier()


@given(st.integers(RANK * 10, RANK * 10 + 5))
def test_strategy_of_its_own(n):
    assert n >= 0
