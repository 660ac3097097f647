import os

import numpy as np
import pytest

import pycoll
from pycoll._system import hardware, procfs, quotas
from pycoll.collectives import selection
from pycoll.collectives.registry import COLLECTIVES
from pycoll.transport.shm import arena
from tests.pycoll._system.machines import MIB, machine, pin, write
from tests.support import call, everyone, launch, oracle, same, script


@pytest.fixture(scope="module")
def chiplets(tmp_path_factory):
    return machine(tmp_path_factory.mktemp("sysfs"), cores=32, per_cache=4, per_node=16)


def affinities(sysfs, *cores):
    return [hardware.read_affinity(sysfs, frozenset(allowed)) for allowed in cores]


def pinned(sysfs, cores):
    return affinities(sysfs, *([core] for core in cores))


def test_a_affinity(chiplets):
    one, second_thread, free = affinities(chiplets, [21], [53], range(64))
    assert one[1:] == second_thread[1:] == ((MIB, 32 * MIB), {20: 32 * MIB}, {1}, False)
    assert (sorted(free.last_caches), free.nodes) == (list(range(0, 32, 4)), {0, 1})


@pytest.mark.parametrize("files", [{}, {"cpu/cpu0/cache/index3/level": "?", "node/node0/x": ""}])
def test_a_machine_that_tells_nothing_has_one_usual_cache(tmp_path, files):
    (affinity,) = affinities(write(tmp_path, files), range(4))
    assert affinity[1:] == ((MIB // 2, 16 * MIB), {0: 16 * MIB}, {0}, False)


@pytest.mark.parametrize(("vendor", "is_intel"), [("0000", True), ("0002", False)])
def test_the_maker(tmp_path, vendor, is_intel):
    write(tmp_path, {"cpu/modalias": f"cpu:type:x86,ven{vendor}fam0006mod0055:feature:,0000"})
    assert affinities(tmp_path, [0])[0].is_intel == is_intel


def test_a_rank_shares_its_last_cache_only_with_its_neighbours(chiplets):
    def shares(host):
        return {hardware.cache_share(affinity, host) // MIB for affinity in host}

    assert shares(pinned(chiplets, range(32))) == {8}
    assert shares(pinned(chiplets, [0, 1, 4])) == {16, 32}
    assert shares(affinities(chiplets, *[range(64)] * 16)) == {16}
    assert shares(affinities(chiplets, *[range(64)] * 2)) == {32}


def test_domains(chiplets):
    assert hardware.domains(pinned(chiplets, [0, 1, 4, 37])) == [0, 0, 4, 4]
    assert hardware.domains(pinned(chiplets, [0, 16, 4, 20])) == [0, 1, 0, 1]
    assert hardware.domains(affinities(chiplets, *[range(16), range(16, 32)] * 2)) == [0, 1, 0, 1]
    assert hardware.domains(affinities(chiplets, [0], [1], [4], range(64))) == [0] * 4
    assert hardware.domains(pinned(chiplets, [0, 16])) == [0, 0]


V1, V2 = "3:cpu,cpuacct:/job/step\n2:cpuset:/", "0::/job/step"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        (V2, {"job/step/cpu.max": "max 100000"}, 64),
        (V2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        (V2, {"job/step/cpu.max": "100000 50000", "cpu.max": "800000 100000"}, 2),
        (V1, {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 100000}, 64),
        (V1, {"cpu/job/cpu.cfs_quota_us": 400000, "cpu/job/cpu.cfs_period_us": 100000}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 1),
    ],
)
def test_quotas_of_cores(tmp_path, monkeypatch, groups, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    monkeypatch.setattr(quotas, "ROOT", write(tmp_path, files | {"proc/self/cgroup": groups}))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert quotas.core_budget() == cores


@pytest.mark.ranks(7)
@pytest.mark.parametrize(
    ("cores", "domains"),
    [
        ([0, 1, 2, 4, 5, 8, 9], (0, 0, 0, 1, 1, 2, 2)),
        ([0, 16, 4, 20, 8, 24, 12], (0, 1, 0, 1, 0, 1, 0)),
        ([0, 1, 2, 3, 32, 33, 34], None),
    ],
)
def test_the_choices_for_many_cores_are_right(monkeypatch, chiplets, mpi_comm, cores, domains):
    pin(monkeypatch.setattr, chiplets, cores[mpi_comm.rank])
    monkeypatch.setattr(selection, "MANY_RANKS", 4)
    with pycoll.Communicator(timeout=60) as comm:
        topology, rank = comm._engine.topology, comm.rank
        assert not topology.crowded and (topology.domains and topology.domains.of) == domains
        for length in (1, 70, 2500, 40_000):
            xs = everyone(comm, length)
            for name in COLLECTIVES * 2:  # the second time, as bound plans
                same(call(comm, name, xs[rank], 4), oracle(name, xs, rank, 4))
        for _ in range(2):
            assert comm.allreduce(rank + 0.5) == 24.5 and comm.offset(2) == (2 * rank, 14)
            assert comm.allgather_object("x" * rank) == ["x" * peer for peer in range(7)]
            same(comm.allgather(np.full(rank, rank)), np.repeat(np.arange(7), np.arange(7)))
        with comm.split(rank < 1) as part:
            assert part.allreduce(rank) == (21 if rank else 0)


@pytest.mark.parametrize(
    ("scope", "parent", "helps", "tracers"),
    [
        (1, "hydra_pmi_proxy", True, [77]),
        (1, "prterun", False, [77, 0]),
        (1, "slurmstepd", True, [77]),
        (1, "pt_elastic", True, [77]),
        (1, "bash", True, []),
        (1, "python3", True, []),
        (2, "prterun", True, []),
    ],
)
def test_a_launchers_ranks_are_admitted_where_yama_stands_in_the_way(
    tmp_path, monkeypatch, scope, parent, helps, tracers
):
    asked = []

    class Libc:
        def prctl(self, option, tracer, *zeros):
            asked.append((option.to_bytes(4), tracer.value))

    monkeypatch.setattr(arena, "_YAMA", write(tmp_path, {"scope": scope}) / "scope")
    monkeypatch.setattr(arena.ctypes, "CDLL", lambda name: Libc())
    monkeypatch.setattr(arena, "_can_read", lambda *probe: helps and bool(asked))
    monkeypatch.setenv("MPI_LOCALNRANKS", "2")
    above = [
        (77, procfs.Stat(False, 70, parent, False)),
        (70, procfs.Stat(False, 1, "prted", False)),
    ]
    monkeypatch.setattr(procfs, "ancestors", lambda: above)
    monkeypatch.setattr(os, "getppid", lambda: 77)
    assert arena.can_read_each_other(lambda value: [value] * 2, [0, 1]) == (tracers == [77])
    assert asked == [(b"Yama", tracer) for tracer in tracers]


def test_a_real_launcher_is_told_from_a_wrapper_that_has_its_variables(tmp_path):
    path = script(
        tmp_path,
        """
        from pathlib import Path
        from pycoll.transport.shm import arena
        arena._YAMA, arena._can_read = Path("scope"), lambda *probe: False
        arena._name_tracer = lambda pid: pid and say(sys.argv[1])
        arena.can_read_each_other(lambda value: [value] * 2, [0, 1])
        """,
    )
    (tmp_path / "scope").write_text("1")
    both = "import os, sys; python = [sys.executable, sys.argv[1]]\n"
    both += 'assert not os.spawnv(os.P_WAIT, python[0], [*python, "wrapper"])\n'
    both += 'os.execv(python[0], [*python, "launcher"])'
    assert launch(1, "-c", both, path, cwd=tmp_path)[:3] == (0, "launcher\n", "")


def test_another_hosts_denial_leaves_this_hosts_tracer_alone(monkeypatch):
    named = []
    monkeypatch.setattr(arena, "_name_tracer", named.append)
    monkeypatch.setattr(arena, "_may_admit_siblings", lambda: True)
    monkeypatch.setattr(arena, "_can_read", lambda *probe: True)
    assert not arena.can_read_each_other(lambda value: [value, value, False, False], [0, 1])
    assert named == []
