"""share and split_by_host."""

import re
from pathlib import Path

import numpy as np
import pytest

import pycoll
from pycoll._calls import tables
from pycoll._system import quotas
from tests.pycoll._rehearsal.test_virtual_clock import HOSTS, VIRTUAL, timed
from tests.support import DENY, LAYOUTS, NO_SINGLE_COPY, laid_out, launch, same, script, values


def mapping_of(array):
    """Its permissions and its file's inode."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, _, _, inode, *_ = line.split()
        low, high = (int(end, 16) for end in span.split("-"))
        if low <= array.ctypes.data < high:
            return permissions, int(inode)


@pytest.mark.ranks(1, 2, 3, 5)
def test_every_rank_reads_the_roots_array(anyway, monkeypatch):
    monkeypatch.setattr(tables, "_ROUND_NBYTES", 3_000_001)
    comm = anyway()
    arrays = [values(0, shape, dtype) for shape in [(), (0, 3), (5, 7)] for dtype in ("u1", ">f8")]
    arrays += [np.array([(1, "ab")] * 3, "i2,U3"), np.zeros(2, "M8[s]"), values(1, (900, 1001))]
    for turn, x in enumerate(arrays):
        root = turn % comm.size
        given = laid_out(x, LAYOUTS[turn % 5]) if comm.rank == root else "ignored"
        table = comm.share(given, root)
        if comm.rank == root:
            given[...] = np.zeros((), x.dtype)
        comm.barrier()
        same(table, x)
        assert type(table) is np.ndarray and table.flags.aligned and not table.flags.writeable
        with pytest.raises(ValueError, match="WRITEABLE"):
            table.flags.writeable = True


@pytest.mark.ranks(3)
def test_a_host_stores_it_once_until_its_last_view_goes(anyway):
    comm = anyway()
    view = comm.share(np.arange(500_000) if comm.rank == 2 else None, 2)[7:]
    permissions, inode = mapping_of(view)
    with comm.split_by_host() as host:
        inodes = host.allgather(inode)
    is_shared = comm._door.has_shared_memory
    comm.close()
    assert view[0] == 7
    if is_shared:
        assert permissions == "r--s" and set(inodes) == {inode}
        del view
        assert not re.search(rf" {inode} ", Path("/proc/self/maps").read_text())
        files = [each for each in Path("/proc/self/fd").iterdir() if each.exists()]
        assert inode not in [each.stat().st_ino for each in files]


@pytest.mark.ranks(3)
def test_a_table_that_does_not_fit_is_refused_everywhere(anyway, monkeypatch):
    comm = anyway()
    with pytest.raises(MemoryError, match="table of 8,000,000,000,000,000 bytes"):
        comm.share(np.broadcast_to(1.0, 10**15))
    with monkeypatch.context() as patch:
        if comm.rank == 2:
            patch.setattr(quotas, "available_memory", lambda: 1 << 20)
        with pytest.raises(MemoryError, match="host of rank 2"):
            comm.share(np.ones(1 << 18))
    same(comm.share([1, 2]), [1, 2])


def test_without_shared_memory_each_rank_gets_a_copy_with_a_notice(tmp_path):
    text = """
comm = pycoll.world()
if rank == 1:
    deny("memfd_create")
with pycoll.Communicator(transport="mpi") as apart:
    say(*(each.share(np.arange(300_000) if rank else None, 1).sum() for each in (comm, apart)))
"""
    job = launch(3, script(tmp_path, DENY + text), **NO_SINGLE_COPY)
    assert job.out.split() == ["44999850000"] * 6, job.err
    assert job.err.count("each rank gets its own copy of a shared table") == 2
    assert "rank 1 cannot create shared memory" in job.err


@pytest.mark.ranks(3)
def test_ranks_must_agree_on_the_root_and_it_must_have_an_array(make):
    comm = make()
    with pytest.raises(pycoll.MismatchError, match=r"share\(root=1\)"), comm.guard():
        comm.share(np.ones(3), min(comm.rank, 1))
    with pytest.raises(pycoll.PeerError if comm.rank else TypeError, match="objects"), comm.guard():
        comm.share(None)


@pytest.mark.ranks(5)
def test_split_by_host(monkeypatch):
    monkeypatch.setenv("PYCOLL_PRETEND_HOSTS", "0,1,0,0,1")
    for settings, parts in [
        ({}, [[0, 2, 3], [1, 4]]),
        ({"transport": "mpi"}, [[0, 2, 3], [1, 4]]),
        ({"timing": f"latency:1us {HOSTS} {VIRTUAL}"}, [[0], [1], [2, 3], [4]]),
    ]:
        with pycoll.Communicator(timeout=60, **settings) as comm, comm.split_by_host() as host:
            assert host.allgather(comm.rank).tolist() in [p for p in parts if comm.rank in p]


@pytest.mark.ranks(4)
def test_a_table_crosses_the_modelled_link_once(make, transport):
    comm, found = make(timing=f"latency:1us bandwidth:1MBps {HOSTS} {VIRTUAL}"), []
    x = values(3, 2_000_000, "u1")
    seconds = timed(comm, lambda: found.append(comm.share(x, 3)))
    same(found[0], x)
    assert seconds == pytest.approx(2, rel=0.01) if transport == "shm" else seconds > 2


@pytest.mark.ranks(3)
def test_a_host_that_runs_out_midway_is_named_everywhere(make, monkeypatch):
    def reserve(descriptor, start, memory):
        if start > 1 << 20:
            raise OSError("no space")

    comm = make(transport="shm")
    monkeypatch.setattr(tables, "_ROUND_NBYTES", 1 << 20)
    monkeypatch.setattr(tables.segment, "reserve", reserve)
    with pytest.raises(MemoryError, match="rank 1 cannot store a table"):
        comm.share(np.ones(1 << 19), 1)
    same(comm.share([1, 2]), [1, 2])


@pytest.mark.ranks(2)
def test_an_interrupt_between_its_rounds_fails_the_communicator(make, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    comm = make()
    if comm.rank:
        monkeypatch.setattr(tables.math, "prod", interrupt)
    with pytest.raises((KeyboardInterrupt, pycoll.PeerError)):
        comm.share(np.ones(3))
    monkeypatch.undo()
    with pytest.raises(pycoll.Error, match="KeyboardInterrupt"):
        comm.share(np.ones(3))
