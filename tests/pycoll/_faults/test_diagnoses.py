"""The source lines, stacks and deadlocks that are shown for the programs in `hangs.py`."""

import json
import re
import sys
from pathlib import Path

import pytest

import pycoll
from pycoll._system import stacks
from tests import rig
from tests.support import launch, run, script

PROGRAM = Path(__file__).with_name("hangs.py")
NAMES = re.findall(r"^def ([a-z]\w+)\(comm", PROGRAM.read_text(), re.MULTILINE)
AT = {
    match[1]: f"hangs.py:{number}"
    for number, line in enumerate(PROGRAM.read_text().splitlines(), 1)
    if (match := re.search(r"\S  # ([a-z ]+)$", line))
}


@pytest.fixture(scope="module", params=["shm", "mpi", "a:2,b:1"], ids="over_{}".format)
def raised(request, tmp_path_factory):
    """By program, each rank's error: its type, its message, after how long, and its `missing`."""
    folder = tmp_path_factory.mktemp("hangs")
    if ":" not in request.param:
        job = launch(3, PROGRAM, folder, *NAMES, limit=150, PYCOLL_TRANSPORT=request.param)
    else:
        try:
            with rig.hosts() as hosts:
                words = [sys.executable, PROGRAM, folder, *NAMES]
                job = run(hosts.command(request.param, words), limit=150)
        except rig.NoRightsError as error:
            pytest.skip(str(error))
    assert job.status == 0, job.err
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]
    return {name: [each[name] for each in ranks] for name in NAMES}


def rows(error, kind):
    assert error and error[0] == kind, error
    return [" ".join(line.split()) for line in error[1].splitlines()]


def test_a_mismatch_gives_each_ranks_line(raised):
    for error in raised["mismatch"]:
        assert rows(error, "MismatchError")[1:] == [
            f"ranks 0-1: allreduce(float64[3], op=sum) at {AT['shorter']}",
            f"rank 2: allreduce(float64[4], op=sum) at {AT['longer']}",
        ]
    for error in raised["mismatch_of_contents"]:
        assert rows(error, "MismatchError")[1:] == [
            f"ranks 0-1: allreduce(float64 scalar, op=sum) at {AT['wide']}",
            f"rank 2: allreduce(float32 scalar, op=sum) at {AT['narrow']}",
        ]


def test_a_rank_that_has_gone_on_is_shown_at_the_call_that_differed(raised):
    for error in raised["mismatch_with_a_busy_root"]:
        found = rows(error, "MismatchError")
        assert f"rank 0: bcast(root=1) at {AT['other root']}" in found
        # From another host, its call is known only if its message shows the mismatch.
        assert found[-1] in (
            f"rank 2: bcast(root=2) at {AT['busy root']}",
            f"rank 2: not heard from; now at {AT['busy']}",
        )


def test_a_peers_error_gives_its_line_and_the_waiting_ranks(raised):
    for rank, error in enumerate(raised["peer_raises"][:2]):
        found = rows(error, "PeerError")
        assert f"rank 2: raised KeyError at {AT['raises']}" in found
        assert f"rank {rank}: recv(source=2, tag=None) at {AT['bereft']}" in found


@pytest.mark.parametrize("name", ["sleeper", "gil_holder"])
def test_a_rank_that_never_arrived_is_shown_with_its_stack(raised, name):
    for error in raised[name][:2]:
        *_, waiting, late, heading, _, _, outer, inner = _with_sleeper(error, name)
        assert (
            waiting == f"ranks 0-1: waiting in allreduce(float64[3], op=sum) at {AT['timed out']}"
        )
        assert late.startswith(f"rank 2: now at {AT['loading']}")
        assert heading == "stack of rank 2 (most recent call last):"
        assert (outer, inner) == (f"{AT['calls load']} in sleeper", f"{AT['loading']} in _load")


def _with_sleeper(error, name):
    return [row for row in rows(error, "CollectiveTimeoutError") if "in gil_holder" not in row]


SPLITS = "/".join(f'"world.split{number}[0]"' for number in (1, 2, 3))
CYCLES = {
    "ring": ["0 -> 1 -> 2 -> 0", 'ranks 0-2: recv(source=1/2/0, tag=None) on "world" at {ring}'],
    "across_communicators": [
        "0 -> 2 -> 0",
        'ranks 0-1: allreduce(float64[3], op=sum) on "world" at {collective}',
        'rank 2: recv(source=0, tag=5) on "world.dup1" at {request}',
    ],
    "among_pairs": [
        "0 -> 1 -> 2 -> 0",
        "ranks 0-2: barrier() on {splits} at {pair}",
    ],
    "blocked_send": [
        "0 -> 1 -> 2 -> 0",
        'rank 0: send(dest=1, tag=0) on "world" at {long send}',
        'ranks 1-2: recv(source=2/0, tag=None) on "world" at {after the send}',
    ],
    "any_source": [
        "0 -> 1 -> 0",
        'ranks 0-2: recv(source=None, tag=None) on "world" or 1 more at {any}',
    ],
}


@pytest.mark.parametrize("name", CYCLES)
def test_every_rank_of_a_deadlock_raises_with_the_cycle(raised, name):
    cycle, *expected = (row.format(**AT, splits=SPLITS) for row in CYCLES[name])
    for error in raised[name]:
        heading, *found = rows(error, "DeadlockError")
        assert (heading, found) == (f"deadlock: each rank waits for the next in {cycle}", expected)


def test_a_root_that_waits_for_room_is_in_the_cycle(raised):
    """Whether rank 1 gets all its data depends on the transport."""
    for error in raised["blocked_root"]:
        heading, root, *_, last = rows(error, "DeadlockError")
        assert heading.endswith("0 -> 2 -> 0") and root.endswith(AT["long bcast"])
        assert last.endswith(AT["before the bcast"])


def test_missing_has_the_ranks_that_are_waited_for(raised):
    assert [error[3] for error in raised["across_communicators"]] == [[2], [2], [0]]


def test_a_deadlock_is_found_while_another_rank_is_slow(raised):
    for error in raised["beside_a_slow_rank"][:2]:
        assert [row.split(":")[0] for row in rows(error, "DeadlockError")[1:]] == [
            "rank 0",
            "rank 1",
        ]


def test_the_end_of_a_guard_can_be_part_of_a_cycle(raised):
    found = rows(raised["end_of_a_guard"][2], "DeadlockError")
    assert any("the end of a guard" in row for row in found), found


@pytest.mark.parametrize("name", ["slow_chain", *(n for n in NAMES if n.startswith("ended_by"))])
def test_a_wait_that_can_end_is_no_deadlock(raised, name):
    assert raised[name] == [None] * 3


def test_without_the_compiled_core_lines_and_deadlocks_are_found(tmp_path, plain_path):
    job = launch(3, PROGRAM, tmp_path, "mismatch", "ring", PYTHONPATH=plain_path, cwd=tmp_path)
    found = json.loads((tmp_path / "0.json").read_text())
    assert job.status == 0 and AT["longer"] in found["mismatch"][1], job.err
    assert rows(found["ring"], "DeadlockError")[1].endswith(AT["ring"])


def test_many_ranks_fit_a_screen_and_say_it_once(tmp_path):
    path = script(tmp_path, "comm = pycoll.world()\ncomm.recv((comm.rank + 1) % comm.size)")
    job = launch(20, path, limit=120)
    assert job.status == 1 and job.err.count("DeadlockError") == 1, job.err
    assert (
        "in 0 -> 1 -> 2 -> 3 -> ... -> 17 -> 18 -> 19 -> 0\n  ranks 0-19: recv(source=..., "
        in job.err
    )


def test_a_long_wait_warns_with_the_stack_and_disturbs_nothing(tmp_path):
    text = """
        from pycoll._util import warnings
        warnings.WARN_SECONDS, comm, signals = 1, pycoll.world(), []
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, lambda number, _: signals.append(number))
        def nested(depth):
            return nested(depth - 1) if depth else os.read(reader, 1)
        reader, writer = os.pipe()
        if comm.rank:
            import threading
            threading.Timer(3, os.write, (writer, b"x")).start()
            assert nested(300) == b"x"
        comm.barrier()
        assert not signals
    """
    job = launch(3, script(tmp_path, text, "läte.py"))
    lines = job.err.splitlines()
    assert job.status == 0 and "ranks 1-2 never arrived" in lines[0], job.err
    assert lines[3] == "stack of ranks 1-2 (most recent call last):" and len(lines) == 12
    assert lines[-1] == "  läte.py:12 in nested" and lines[5] == "  ..."


def test_a_stack_keeps_the_programs_frames_among_a_librarys(tmp_path):
    text = """
        import asyncio
        comm = pycoll.Communicator(timeout=1)
        def fetch():
            asyncio.run(asyncio.sleep(3))
        fetch() if comm.rank else comm.barrier()
    """
    said = launch(2, script(tmp_path, text)).err
    assert "rank 1: now at job.py:10" in said
    assert re.search(
        r"job.py:11 in <module>\n  job.py:10 in fetch\n  ...\n.*\n  selectors.py", said
    )


def test_code_that_lies_where_other_code_was_has_its_own_lines():
    for line in range(1, 300):
        code = compile("\n" * (line - 1) + "found = stacks.here()", f"cell{line % 7}.py", "exec")
        exec(code, variables := {"stacks": stacks})
        assert variables["found"] == f"cell{line % 7}.py:{line}"
        del code


@pytest.mark.parametrize("layout", ["a:2,b:1"])
def test_ranks_that_save_in_one_long_call_outlive_a_failure(hosts, layout, tmp_path):
    """Their samplers poll MPI, and must not pass for ranks that wait in it."""
    text = "assert pycoll.world().rank\ntime.sleep(12)\nsay('saved')"
    job = run(hosts.command(layout, [sys.executable, script(tmp_path, text)]))
    assert (job.status, job.out) == (1, "saved\n" * 2), job.err


@pytest.mark.ranks(2)
def test_a_deadlock_in_a_test_on_ranks_raises_and_a_guard_recovers(comm):
    with pytest.raises(pycoll.DeadlockError, match=r"at test_diagnoses\.py:"), comm.guard():
        comm.recv(1 - comm.rank)
    assert comm.allreduce(comm.rank + 1) == 3
