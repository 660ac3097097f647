import json
import sys
from collections import Counter, defaultdict

import numpy as np
import pytest

import pycoll
from pycoll._trace import page, reading, summary
from pycoll._trace.recording import Recording
from pycoll.collectives.registry import ALGORITHMS, COLLECTIVES
from pycoll.transport.tiling import part_lengths
from tests.support import call, launch, run, script


@pytest.mark.ranks(5)
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_recorded_bytes_equal_the_schedules(make, transport, tmp_path, collective):
    count = 100_000
    for name, algorithm in ALGORITHMS[collective].items():
        with make(algorithms={collective: name}) as comm:
            plan = algorithm.plan(comm.rank, comm._engine.topology.hosts)
            lengths = part_lengths(count, plan.blocks)
            expected = Counter()
            for step in plan.steps:
                for peer in step.to:
                    expected[peer] += (
                        4 * sum(lengths[b] for b in step.extent.blocks) if step.extent else 0
                    )
            x = np.ones(count // 5 if collective in ("gather", "allgather") else count, "f4")
            tasks, path = [], comm.bcast_object(tmp_path / "trace.json")
            with comm.trace(path):  # the compiled executor's own records
                call(comm, collective, x)
            remove = comm.on_task(tasks.append)
            call(comm, collective, x)
            remove()
            call(comm, collective, x)
            sent = Counter()
            for task in tasks:
                assert (task.collective, task.link) == (collective, transport)
                assert task.begin <= task.end
                assert (task.op, task.dtype) == (
                    ("sum", "f4") if task.kind == "read_reduce" else (None, None)
                )
                if task.kind not in ("post", "wait"):
                    ends = (
                        (comm.rank, task.peer) if task.kind == "write" else (task.peer, comm.rank)
                    )
                    assert (task.src[0], task.dst[0]) == ends
                sent[task.peer] += task.nbytes * (task.kind == "write")
            traffic = reading.load(path).traffic
            assert (
                +sent
                == +expected
                == +Counter({b: n for (a, b), n in traffic.items() if a == comm.rank})
            )
            assert [t.task_id for t in tasks] == list(range(1, len(tasks) + 1))
            assert (
                comm.allreduce(sum(t.nbytes * (1 if t.kind == "write" else -1) for t in tasks)) == 0
            )


@pytest.mark.ranks(2)
def test_a_callback_that_raises_wedges_nothing(fast, capsys):
    tasks = []
    if fast.rank == 0:
        fast.on_task(lambda task: fast.barrier())
        fast.on_task(tasks.append)
    assert [fast.allreduce([1])[0] for _ in range(3)] == [2, 2, 2]
    assert len(tasks) == 6 * (fast.rank == 0)
    assert capsys.readouterr().err.count("callback raised") == (fast.rank == 0)


@pytest.mark.ranks(2)
def test_a_trace_is_bounded_and_says_what_it_dropped(fast, tmp_path):
    path = fast.bcast_object(tmp_path / "t.json")
    with fast.trace(path, max_records=10):
        for _ in range(20):
            fast.barrier()
    assert reading.load(path).dropped == 2 * (20 * 3 - 10)
    assert [file.name for file in path.parent.iterdir()] == ["t.json"]
    with pytest.raises(pycoll.ConfigError, match="no folder"), fast.trace(path / "no/t.json"):
        pass


JOB = """
    comm = pycoll.world()
    half = comm.split(comm.rank % 2)
    for step in range(6):
        time.sleep(0.05 * (comm.rank == 2))
        comm.allreduce(np.ones(100_000))
        half.scan(np.ones(3))
"""


def check_format(trace):
    """What Chrome's "Trace Event Format" asks of complete events and flows."""
    tracks, flows = defaultdict(list), defaultdict(list)
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            tracks[event["pid"], event["tid"]].append(
                (round(event["ts"] * 1e3), round(event["dur"] * 1e3), event["cat"])
            )
        elif event["ph"] != "M":
            flows[event["id"]].append(event)
    for spans in tracks.values():
        open_ends = []
        for begin, length, category in sorted(spans, key=lambda s: (s[0], -s[1])):
            open_ends = [end for end in open_ends if end > begin]
            assert not open_ends or begin + length <= open_ends[-1]
            assert open_ends or category in ("collective", "computing")
            open_ends.append(begin + length)
    assert flows
    for start, finish in flows.values():
        assert (start["ph"], finish["ph"]) == ("s", "f")
        assert start["ts"] < finish["ts"] and start["pid"] != finish["pid"]
    check_arrows(trace)


def check_arrows(trace):
    """Perfetto binds an end to the slice that began last, and points at the later of the two."""
    tracks, flows = defaultdict(list), defaultdict(dict)
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            tracks[event["pid"], event["tid"]].append(event)
    for end in (event for event in trace["traceEvents"] if event["ph"] in "sf"):
        begun = [each for each in tracks[end["pid"], end["tid"]] if each["ts"] <= end["ts"]]
        bound = flows[end["id"]][end["ph"]] = max(begun, key=lambda e: (e["ts"], -e["dur"]))
        assert end["ts"] < bound["ts"] + bound["dur"]
    for write, read in ((flow["s"], flow["f"]) for flow in flows.values()):
        assert (write["name"], read["name"][:4]) in (("write", "read"), ("post", "wait"))
        assert (write["args"]["peer"], read["args"]["peer"]) == (read["pid"], write["pid"])
        assert all(write["args"].get(key) == read["args"].get(key) for key in ("call", "tag"))
        assert write["ts"] < read["ts"]
    in_calls = [
        id(each)
        for track in tracks.values()
        for each in track
        if each["cat"] == "transfer" and each["args"].keys() & {"call", "tag"}
    ]
    assert sorted(in_calls) == sorted(id(each) for flow in flows.values() for each in flow.values())


@pytest.mark.ranks(5)
@pytest.mark.parametrize("timing", ["", "latency:1ms"])
def test_each_arrow_joins_its_own_write_and_read(make, tmp_path, timing):
    comm = make(timing=timing or None)
    path = comm.bcast_object(tmp_path / "t.json")
    with comm.trace(path):
        receive = comm.irecv((comm.rank - 1) % comm.size)
        for collective in COLLECTIVES:
            call(comm, collective, np.ones(10))
        comm.allreduce(np.ones(50_000))
        comm.send(np.ones(3), (comm.rank + 1) % comm.size)
        receive.wait()
    if comm.rank == 0:
        check_arrows(json.loads(path.read_text()))


def test_many_overlapping_transfers_share_tracks(tmp_path):
    recording = Recording(tmp_path / "t.json", 0, 0, 1000)
    tag = recording.add_communicator("world", 0, range(1))
    for at in range(1, 1001):
        recording.log.note(tag, "read", 0, 8, 1000 * at, 1000 * (at + 20), 0)
    recording.finish([recording.part()])
    tracks = defaultdict(list)
    for event in json.loads(recording.path.read_text())["traceEvents"]:
        if event["ph"] == "X":
            tracks[event["tid"]].append(event["ts"])
    assert len(tracks) == 20 and all((np.diff(begins) >= 20).all() for begins in tracks.values())


def test_the_report_names_the_late_rank(tmp_path, transport):
    path = tmp_path / "<b>run.json"
    job = launch(4, script(tmp_path, JOB), PYCOLL_TRACE=str(path), PYCOLL_TRANSPORT=transport)
    assert job[:3] == (0, "", "")
    check_format(json.loads(path.read_text()))
    report = run([sys.executable, "-m", "pycoll", "report", path, "--html"])
    assert "Rank 2 is late" in report.out
    html = path.with_suffix(".html").read_text()
    assert (
        "Rank 2 is late" in html
        and "&lt;b&gt;run" in html
        and "<b>" not in html
        and "http" not in html
    )
    found = reading.load(path)
    assert (found.collectives["allreduce"].calls, found.collectives["scan"].calls) == (6, 12)


LINES = """\
    from mpi4py import MPI
    comm, x = pycoll.world(), np.ones(10)
    rows = comm.dup()
    def prepare():
        time.sleep(0.01)
        time.sleep(0.04 * (comm.rank == 1))
    for _ in range(10):
        rows.barrier()
        prepare()
        {late}
        request = comm.irecv((comm.rank + 1) % 3)
        comm.send(x, (comm.rank - 1) % 3)
        request.wait()
"""


@pytest.mark.parametrize("late", ["comm.allreduce(x)", "MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, x)"])
def test_the_report_names_source_lines(tmp_path, late):
    path, job = tmp_path / "run.json", script(tmp_path, LINES.format(late=late), "<i>[b].py")
    assert run([sys.executable, "-m", "pycoll", "run", "-n", 3, "--trace", path, job]).status == 0
    found, at = reading.load(path), "<i>[b].py:{}".format
    assert found.by_line[0][0] == (at(15), "allreduce", "world")
    assert found.by_line[0][1].latest == "1"
    counts = {line: share.calls for line, share in found.by_line}
    assert counts[at(13), "barrier", "world.dup1"] == 10
    assert counts[at(16), "recv", "world"] == counts[at(17), "send", "world"] == 30
    behind, ran = found.explanation
    assert behind == f"It falls behind mostly between the calls at {at(13)} and {at(15)}."
    assert ran.startswith(f"It runs longer than the other ranks at {at(11)} (by")
    report = run([sys.executable, "-m", "pycoll", "report", path, "--html"]).out
    html = path.with_suffix(".html").read_text()
    assert ran in report and f"{at(15)}   allreduce   world " in report
    assert html.count("&lt;i&gt;[b].py:15") == 2 and "<i>" not in html


def test_the_head_of_a_chain_is_the_late_rank(tmp_path):
    text = """
        comm = pycoll.world()
        for _ in range(10):
            comm.recv(comm.rank + 1) if comm.rank < 3 else time.sleep(0.05)
            comm.rank and comm.send(1, comm.rank - 1)
    """
    assert launch(4, script(tmp_path, text), PYCOLL_TRACE=str(tmp_path / "t.json")).status == 0
    found = reading.load(tmp_path / "t.json")
    assert found.verdict.startswith("Rank 3 is late") and "job.py:9 (by" in found.explanation[-1]


@pytest.mark.parametrize("ending", ["1 / 0", "os.kill(os.getpid(), 9)"])
def test_a_job_that_fails_leaves_its_trace(tmp_path, ending):
    path = tmp_path / "run.json"
    for job in range(4):
        Recording(path, job, 4 + job, 10).add_communicator("of an earlier job", 0, range(8))
    text = f"{JOB}    {ending} if comm.rank == 1 else comm.barrier()\n"
    assert launch(3, script(tmp_path, text), PYCOLL_TRACE=str(path)).status != 0
    assert path.exists() == (ending == "1 / 0")
    report = run([sys.executable, "-m", "pycoll", "report", path]).out
    assert ("may be partial" in report) == (ending != "1 / 0")  # after which all ranks still meet
    assert (reading.load(path).ranks, reading.load(path).collectives["allreduce"].calls) == (
        [0, 1, 2],
        6,
    )
    assert sorted(file.name for file in tmp_path.iterdir()) == ["job.py", "run.json"]
    assert "job.py:" in report


def test_an_empty_trace_has_a_page_and_a_damaged_one_an_error(tmp_path):
    assert "No rank is late" in page.render(summary.Summary(list(range(100)), True, 0), "t")
    for text in ("", "[]", '{"traceEvents": []}', '{"otherData": {"format": "pycoll-trace"'):
        (tmp_path / "t").write_text(text)
        with pytest.raises(pycoll.ConfigError, match="not a whole pycoll trace"):
            reading.load(tmp_path / "t")
