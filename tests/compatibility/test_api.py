"""The names and parameters of the Python interface."""

import builtins
import importlib.metadata

import numpy as np
import pytest

import pycoll
from tests.compatibility.surface import (
    broken_calls,
    each_entry,
    each_file,
    each_record,
    load,
    specimens,
)


@pytest.mark.ranks(2)
@each_file("surface.json")
def test_every_name_is_there(stored):
    record = load(stored)
    with specimens() as objects:
        for kind in ("attributes", "parameters"):
            for owner, names in record[kind].items():
                assert [name for name in names if not hasattr(objects[owner], name)] == [], owner
        for owner in objects.keys() - {"pycoll", "accelerated"}:
            assert isinstance(objects[owner], getattr(pycoll, owner))
    exported = {*record["attributes"]["pycoll"], *record["parameters"]["pycoll"]}
    assert exported <= {*pycoll.__all__, "__version__"}


@pytest.mark.ranks(2)
@each_record("parameters")
def test_every_call_that_was_valid_still_is(record):
    with specimens() as objects:
        broken = {
            f"{owner}.{name}": reasons
            for owner, functions in record.items()
            for name, released in functions.items()
            if (reasons := broken_calls(released, getattr(objects[owner], name)))
        }
    assert broken == {}


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    ("now", "reasons"),
    [
        (lambda x, root=0, out=None, *, axis=0: None, []),
        (lambda x, root=0: None, ["out is no longer a keyword"]),
        (lambda x, /, root=0, *, out=None: None, ["x is no longer a keyword"]),
        (lambda x, op=0, root=0, *, out=None: None, ["root has left position 1"]),
        (lambda x, root=1, *, out=None: None, ["root has lost its default 0"]),
        (lambda x, root=0, *, out=None, axis: None, ["axis is new and has no default"]),
    ],
    ids=["additions", "removed", "positional only", "moved", "other default", "new and required"],
)
def test_the_comparison_allows_additions_and_nothing_else(now, reasons):
    assert broken_calls("x, root=0, *, out=None", now)[:1] == reasons


@each_entry("errors")
def test_errors_are_caught_by_the_same_clauses(name, values):
    for base in values:
        assert issubclass(getattr(pycoll, name), (vars(builtins) | vars(pycoll))[base])


def test_a_status_unpacks():
    source, tag, nbytes = pycoll.Status(source=1, tag=2, nbytes=3)
    assert (source, tag, nbytes) == (1, 2, 3)


@each_record("presets")
def test_presets_keep_their_names(record):
    assert set(record) <= set(pycoll.Timing.presets())


@each_record("timing_entries")
def test_each_entry_of_a_timing_still_sets_something(record):
    unset = pycoll.Timing.parse("")
    assert [entry for entry in record if pycoll.Timing.parse(entry) == unset] == []


@each_entry("algorithms")
def test_algorithms_keep_their_names(name, values):
    for algorithm in values:
        found = pycoll.simulate(name, ranks=4, nbytes=8, timing="latency:1us", algorithm=algorithm)
        assert found.algorithm == algorithm


@pytest.mark.ranks(2)
@each_record("ops")
def test_ops_keep_their_names(comm, record):
    x = np.array([(3, 6)[comm.rank]])
    assert {op: comm.allreduce(x, op)[0] for op in record} == record


@pytest.mark.ranks(2)
def test_the_keys_of_stats():
    from mpi4py import MPI

    comm = pycoll.accelerate(MPI.COMM_WORLD.Dup())
    assert isinstance(comm, MPI.Intracomm)
    comm.Allreduce(MPI.IN_PLACE, np.ones(2))
    own = MPI.Op.Create(lambda left, right, datatype: None)
    comm.Allreduce(MPI.IN_PLACE, np.ones(2), own)
    own.Free()
    stats = comm.stats()
    comm.Free()
    assert stats["accelerated"] + stats["delegated"] == 2
    assert stats["delegated_by_call"] == {"Allreduce": stats["delegated"]}


@each_record("extras")
def test_the_distribution_keeps_its_extras(record):
    assert set(record) <= set(importlib.metadata.metadata("pycoll-mpi").get_all("Provides-Extra"))


@each_entry("entry_points")
def test_the_distribution_keeps_its_entry_points(name, values):
    entries = importlib.metadata.distribution("pycoll-mpi").entry_points
    assert set(values) <= entries.select(group=name).names
