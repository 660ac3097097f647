import itertools
import random
import struct

import numpy as np
import pytest

import pycoll
from pycoll._system.hardware import Caches
from pycoll._tuning import container
from pycoll._tuning.container import Entry
from pycoll._tuning.table import Table, this_machine
from pycoll.collectives.registry import COLLECTIVES
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Case, Topology, Tuned, choose
from tests.fuzzing import TABLE, fuzz_tunings
from tests.support import same

EXAMPLE = bytes.fromhex(
    "fe6e77dd020000005a00000000400000000a0000000000000003000000000000000800000001000000ffffffff"
    "000000000100000000000000000000000000000000000000000000000004000000000000010300000061626302"
    "080000000500000000000000"
)


def test_the_containers_example():
    table = {5: Entry(10, 8, True, -1, workspaces=(1024,), data=b"abc")}
    assert container.decode(EXAMPLE) == container.decode(EXAMPLE[:4] + b"\1" + EXAMPLE[5:]) == table
    assert container.encode(table) == EXAMPLE
    assert len(container.encode(table | {-7: table[5]})) == len(EXAMPLE) + 8
    assert Table.decode(container.encode({})).choices == {}
    assert container.decode(framed(EXAMPLE[12:] + container.encode({5: Entry()})[12:])) == table


def framed(body):
    return EXAMPLE[:8] + struct.pack("<I", len(body)) + body


def changed(at, byte):
    return EXAMPLE[:at] + bytes([byte]) + EXAMPLE[at + 1 :]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (changed(0, 0), "offset 0: the magic"),
        (changed(4, 3), "offset 4: version 3"),
        (EXAMPLE + b"\0", "offset 102: .*trailing"),
        (changed(81, 7), "offset 81: record type 7"),
        (changed(81, 2), "out of order"),
        (changed(25, 4), "tiling_size 4"),
        (changed(49, 2), "workspace_num 2"),
        (framed(EXAMPLE[12:89] + b"\2\0\0\0\0"), "no ids"),
        (framed(EXAMPLE[12:89] + b"\2\1\0\0\0\0"), "no multiple of 8"),
        (EXAMPLE, "did not write it"),
        (bytes(17 << 20), "at most 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(tmp_path, data, complaint):
    (tmp_path / "t.bin").write_bytes(data)
    with pytest.raises(pycoll.ConfigError, match=rf"t\.bin: .*{complaint}"):
        Table.load(tmp_path / "t.bin")


def test_truncation_and_fuzzing_give_only_config_errors():
    good = TABLE.encode()
    assert Table.decode(good) == TABLE
    for length in range(len(good)):
        for data in [good[:length]] + [framed(good[12:length])] * (length > 12):
            with pytest.raises(pycoll.ConfigError):
                Table.decode(data)
    fuzz_tunings(random.Random(0), 5000)


@pytest.mark.ranks(3)
def test_all_ranks_follow_rank_zeros_file(make, transport, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)  # each rank has its own, and only rank 0's has the file
    first = make().rank == 0

    def tuned(size, data=None):
        table = Table(
            this_machine(), transport, Hosts.one(size), {("allreduce", 12): Tuned("ring", 384, 3)}
        )
        if first:
            (tmp_path / "t.bin").write_bytes(data or table.encode())
        comm, tasks = make(tuning="t.bin").dup(), []
        with comm:
            comm.on_task(tasks.append)
            same(comm.allreduce(np.ones(480)), np.full(480, 3.0))
        return {task.nbytes for task in tasks}

    assert tuned(3) == {128}
    assert tuned(4) != {128}
    assert ("was made for 4 ranks" in capsys.readouterr().err) == first
    with pytest.raises(pycoll.ConfigError, match="cut short"):
        tuned(3, EXAMPLE[:50])


@pytest.mark.parametrize("size", [96, 256])
@pytest.mark.parametrize("by_cache", [False, True])
def test_the_built_in_choices_of_a_large_host_can_be_stored(size, by_cache):
    domains = Hosts(tuple(rank // 8 for rank in range(size))) if by_cache else None
    topology = Topology(Hosts.one(size), True, Caches(2 << 20, 32 << 20), domains=domains)
    table = Table("large", "shm", topology.hosts, {})
    for key in itertools.product(COLLECTIVES, [0, 16, 25]):
        algorithm, slice_nbytes, window, *_ = choose(Case(*key), topology, {})
        table.choices[key] = Tuned(algorithm.name, slice_nbytes, window)
    assert Table.decode(table.encode()) == table
