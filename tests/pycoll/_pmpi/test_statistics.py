"""`pycoll run --stats`."""

import json
import pickle

import pytest

from tests.pycoll._pmpi.running import program, pycoll
from tests.support import script


def statistics(path, *options, ranks=3):
    job = pycoll("run", "-n", ranks, *options, "--stats", "--json", path.with_suffix(".json"), path)
    found, lines = json.loads(path.with_suffix(".json").read_text()), path.read_text().splitlines()
    assert (found["format"], found["version"]) == ("pycoll-stats", 1)
    for call in found["calls"]:
        file, line = call["site"].split(":")
        assert file == path.name
        call["line"] = lines[int(line) - 1].strip()
    return found, job.err


def counts(found):
    return {(c["name"], c["ran_by"], c["count"], c["bytes"]) for c in found["calls"]}


CALLS = """
    x = np.ones(128)
    for _ in range(4):
        world.Allreduce(MPI.IN_PLACE, x)
    world.Allgatherv(MPI.IN_PLACE, [x, [64, 32, 32]])
    world.Dup().Bcast(buf=x)
    world.Sendrecv(x, rank, recvbuf=x.copy())
    world.Iallreduce(x, x.copy()).Wait()
    pair = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
    world.Alltoallw(*[[y, [1] * 3, [0, 32, 64], [pair] * 3] for y in (x, x.copy())])
"""


@pytest.mark.parametrize(("options", "runner"), [((), "pycoll"), (("--check",), "MPI")])
def test_each_call_is_counted_once_with_who_ran_it(tmp_path, options, runner):
    found, table = statistics(program(tmp_path, CALLS), *options)
    assert counts(found) == {
        ("Allreduce", runner, 12, 12 << 10),
        ("Allgatherv", runner, 3, 1 << 10),
        ("Dup", "MPI", 3, 0),
        ("Bcast", runner, 3, 3 << 10),
        ("Sendrecv", "MPI", 3, 3 << 10),
        ("Iallreduce", "MPI", 3, 3 << 10),
        ("Wait", "MPI", 3, 0),
        ("Alltoallw", runner, 3, 3 * 48),
    }
    assert all(f".{call['name']}(" in call["line"] for call in found["calls"])
    assert ["Allreduce", runner, "12", "12", "KiB"] in [
        row.split()[:5] for row in table.split("\n")
    ]


def test_native_calls_and_objects_count_and_their_own_messages_do_not(
    tmp_path, monkeypatch, transport
):
    monkeypatch.setenv("PYCOLL_TRANSPORT", transport)
    text = """
        comm = pycoll.world()
        time.sleep(0.05 * rank)
        for _ in range(5):
            comm.allreduce(x)
        comm.sendrecv(x, right, left)
        comm.ibcast(x).wait()
        world.gather(1)
        time.sleep(0 if rank else 0.05)
        world.bcast("text")
        MPI.Finalize()
    """
    found = {row for row in counts(statistics(program(tmp_path, text))[0]) if row[0] != "wait"}
    assert {row[:3] for row in found if row[0] == "ibcast"} == {("ibcast", "pycoll", 3)}
    assert {row for row in found if row[0] != "ibcast"} == {
        ("allreduce", "pycoll", 15, 15 * 80),
        ("sendrecv", "pycoll", 3, 3 * 80),
        ("gather", "pycoll", 3, 3 * len(pickle.dumps(1, 5))),
        ("bcast", "pycoll", 3, 3 * len(pickle.dumps("text", 5))),
    }


def test_a_library_is_counted_exactly(tmp_path, solver):
    text = f"{solver}\nsolver.solve(100, ctypes.byref(ctypes.c_double()))\nsolver.finish()"
    found, _ = statistics(script(tmp_path, text))
    assert {(name, *rest) for name, _, *rest in counts(found)} == {
        ("Allreduce", 300, 300 * 8),
        ("Startall", 300, 300 * 64),
        ("Waitall", 300, 0),
        *[(name, 3, 0) for name in ("Dup", "Send_init", "Recv_init", "Free")],
        ("Request.Free", 6, 0),
    }
    assert all(call["line"].startswith("solver.solve") for call in found["calls"])


def test_waiting_counts_within_what_pcontrol_marks(tmp_path):
    """Each rank in turn keeps the other waiting. Sleeps are at least as long as asked."""
    text = """
        world.Allreduce(x, x.copy())
        MPI.Pcontrol(1)
        for late in range(2):
            request = world.Isend(x, right) if rank == late else world.Irecv(x, left)
            time.sleep(0.5 * (rank == late))
            request.Wait(), world.Ibarrier().Wait()
        MPI.Pcontrol(0)
        world.Bcast(x)
    """
    found, table = statistics(program(tmp_path, text), ranks=2)
    assert {call["name"] for call in found["calls"]} == {"Isend", "Irecv", "Wait", "Ibarrier"}
    waited = sum(call["seconds"] for call in found["calls"] if call["name"] == "Wait")
    assert waited > 0.8 and found["seconds"] >= 1
    assert 0.6 * found["communication"] < found["waiting"] <= found["communication"] < 1
    assert found["least_seconds"] >= 0.5 and "could make it at most" in table
