"""The timing language, and the charges against SimGrid's own, on a fake clock."""

import itertools
import random

import numpy as np
import pytest

import pycoll
from pycoll import ConfigError, Timing
from pycoll._cli import calibration
from pycoll._rehearsal.clock import Clock
from pycoll._rehearsal.simulation import Rehearsal
from pycoll._rehearsal.timed_rank import TimedRank
from pycoll._trace import reading
from pycoll.timing.timing import as_timing
from tests.fuzzing import SIMGRID, fuzz_timings

LINK = "latency:10us bandwidth:1GBps"


def config(entries):
    return " ".join(f"{key}:{value}" for key, value in entries.items())


def rows(case):
    return [dict(zip(case["columns"], row, strict=True)) for row in case["rows"]]


def one_message(text, mode, size):
    """When the sender's call returns, when its send is done, and when the receiver is."""
    model = Timing.parse(f"{LINK} {text}")._model
    sender, receiver = (Clock(model, rank) for rank in range(2))
    stamp = sender.send(1, size, mode)
    receiver.receive(0, size, stamp)
    done = sender.time if model.cost(size).is_detached else receiver.arrival(0, size, stamp, 0.0)
    return np.array([done if mode == "send" else sender.time, done, receiver.time])


@pytest.mark.parametrize("case", SIMGRID["overheads"], ids=lambda case: case["factor"][:12])
def test_overheads_are_simgrids(case):
    base = f"smpi/send-is-detached-thresh:{case['detached']}"
    for row in rows(case):
        for name in set(row) - {"size", "or_in_irecv_call"}:
            key, _, mode = name.split("_")
            extra = one_message(f"{base} smpi/{key}:{case['factor']}", mode, row["size"])
            extra -= one_message(base, mode, row["size"])
            assert extra[2 if key == "or" else 0] == pytest.approx(row[name], abs=case["tolerance"])
        receiver = Clock(Timing.parse(f"or:{case['factor']}")._model, 1)
        receiver.begin_call(0.0)  # all that posting a receive does
        assert receiver.time == row["or_in_irecv_call"]


@pytest.mark.parametrize("case", SIMGRID["messages"])
def test_whole_messages_are_simgrids(case):
    for row in rows(case):
        found = one_message(config(case["config"]), row.get("mode", "send"), row["size"]).tolist()
        expected = (
            list(row.values())[2:]
            if "mode" in row
            else [row["send_returns"]] * 2 + [row["recv_completes"]]
        )
        assert found == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("case", SIMGRID["polling"])
def test_polls_and_wtime_are_simgrids(case):
    model = Timing.parse(f"simgrid clock:virtual cpu-factor:0 {config(case['cfg'])}")._model
    timed_rank = TimedRank(model, 0)
    if case["mode"] == "wtime":
        start = timed_rank.timeline.time
        timed_rank.pause(model.init)
        readings = [timed_rank.timeline.time, *(timed_rank.wtime() for _ in range(4))]
        assert np.subtract(readings, start) == pytest.approx(case["values"], abs=1e-11)
    for _, flag, seconds in case.get("calls", ()):
        assert timed_rank.poll_seconds(case["mode"]) == pytest.approx(seconds, abs=1e-11)
        timed_rank.count_poll(case["mode"], flag)


@pytest.mark.parametrize("name", SIMGRID["published"])
def test_published_sets_load_however_they_are_saved(tmp_path, name):
    props = SIMGRID["published"][name]["props"]
    timing = Timing.parse(config(props))
    assert timing != Timing.parse("") and Timing.parse(str(timing)) == timing == Timing.parse(
        timing.to_xml()
    )
    xml = (
        "<config>\n"
        + "".join(f'<prop id="{k}" value="{v}"/>\n' for k, v in props.items())
        + "</config>"
    )
    flags = " \\\n".join(f"--cfg={key.upper()}:'{value}'" for key, value in props.items())
    lines = "# ours\n\n" + "".join(
        f" {k.replace('-', '_')} = {v}  # note\n" for k, v in props.items()
    )
    for text in (xml, flags, lines):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
            (tmp_path / "t").write_bytes(text.replace("\n", "\r\n").encode(encoding))
            assert Timing.load(tmp_path / "t") == timing


def test_an_old_code_page_may_be_in_comments_and_is_named_elsewhere(tmp_path):
    (path := tmp_path / "t").write_bytes("# Zürich\nlatency:10us".encode("cp1252"))
    assert Timing.load(path) == Timing.parse("latency:10us")
    path.write_bytes("smpi/host-speed:1Gf\xa0latency:10us".encode("cp1252"))
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        Timing.load(path)


@pytest.mark.parametrize(
    ("entries", "factor"),
    [
        *((f"smpi/simulate-computation:{word}", 0) for word in ("no", "OFF", "False", "0")),
        *((f"smpi/simulate-computation:{word}", 1) for word in ("yes", "on", "TRUE", "1", "")),
        ("smpi/simulate_computation:no", 0),
        ("cpu-factor:2 simulate-computation:no", 0),
        ("simulate-computation:no cpu-factor:2", 2),
        ("cpu-factor:0 simulate-computation:yes", 0),
        ("cpu-factor:2 simulate-computation:no simulate-computation:yes", 2),
        ("smpi/cpu_threshold:-1 simulate-computation:yes", 0),
        ("smpi/cpu-threshold:-1 smpi/cpu-threshold:1e-6", 1),
        ("simulate-computation:no smpi/cpu-threshold:0", 0),
    ],
)
def test_computing_can_be_switched_off(entries, factor):
    flags = " ".join(f"--cfg={entry}" for entry in entries.split())
    props = ('<prop id="{}" value="{}"/>'.format(*entry.split(":")) for entry in entries.split())
    for text in (entries, flags, f"<config>{''.join(props)}</config>"):
        timing = Timing.parse(text)
        assert timing == Timing.parse(f"cpu-factor:{factor}")
        assert Timing.parse(str(timing)) == timing == Timing.parse(timing.to_xml())


def test_the_look_up():
    timing = Timing.parse("os:10:5:1; 1::3:2:7; ois:0:1:0;4e+05:2 ms:0 or:2us")
    assert [timing.send_overhead(n) for n in (0, 2, 10, 11, 100)] == [3, 7, 23, 16, 105]
    assert [timing.isend_overhead(n) for n in (5, 400_000, 400_001)] == [1, 1, 0.002]
    assert timing.recv_overhead(10**9) == 2e-6
    assert Timing.parse("os:0:1:-1 smpi/or: --cfg=smpi/ois").send_overhead(5) == 0
    assert Timing.parse("latency:10us,bandwidth=8Gbps") == Timing.parse(LINK)
    assert all(Timing.parse(name) != Timing.parse("") for name in Timing.presets())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("smpi/os:0:1:2;5:abc:1", r"smpi/os: chunk 2 \('5:abc:1'\), field 2 \(seconds\): 'abc'"),
        ("os:0: nan :1", "field 2.*not a finite number"),
        ("os:0:1e999:1", "too large"),
        ("os:0:1:1;:", "chunk 2.*field 1.*missing"),
        ("os:0:1", "field 3.*missing"),
        ("os:1.5:1:1", "not a whole number"),
        ("os:-1:1:1", "not a whole number"),
        ("os:5:1:1;5e0:2:2", "repeated"),
        ("os:0:1xs:1", "unknown unit 'xs'"),
        ("os:0:1,5:1", "decimal point"),
        ("bw-factor:0:1;9:0", "chunk 2.*not a positive multiplier"),
        ("smpi/bw-facter:1", "did you mean 'smpi/bw-factor'"),
        ("latncy:1us", "did you mean 'latency'"),
        ("bandwidth:1gbps", "unknown unit"),
        ("straggler:3", "rank:delay"),
        ("clock:paper", "neither real nor virtual"),
        ("ranks-per-host:0", "at least 1 rank"),
        (
            "smpi/simulate-computation:maybe",
            "smpi/simulate-computation: .maybe. is neither yes nor",
        ),
        ("smpi/simulate-computaton:no", "did you mean .smpi/simulate-computation."),
        ("smpi/cpu-threshold:never", "smpi/cpu-threshold: .never. is not a finite number"),
        ("cpu-factor:-1", "negative factor"),
        ("local-bandwith:1GBps", "did you mean 'local-bandwidth'"),
        ("0:1e-6:1e-9", "needs its key"),
        ("--cfg=smpi/os:0:1:2 -np 4", "^the flag '-np' is no timing entry"),
        ("--cfg=smpi/os:0:1:2 -platform p.xml --cfg=smpi/or:1", "^the flag '-platform'"),
        ("latency: -inf", "not a finite number"),
        ("version:2", "reads version 1"),
        pytest.param(" " * 2**21, "at most 1 MiB", id="long"),
        ('<!DOCTYPE config [<!ENTITY a "1">]><config/>', "entities"),
        ('<!DOCTYPE config SYSTEM "x"><config><prop id="os" value="1&a;"/></config>', "entities"),
        ("<config><prop></config>", "bad XML"),
    ],
)
def test_bad_text_is_named(text, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Timing.parse(text)


@pytest.mark.parametrize(
    "flags",
    [
        "--log=root.thres:critical",
        "--log smpi_config.thres=warning",
        '"--log=root.fmt:[%r] %m%n"',
        "--log='root.fmt:[%r] %m%n'",
        "-trace",
        "-trace-ti -trace-file out.trace -keep-temps",
    ],
)
def test_flags_about_output_are_passed_over(flags):
    pasted = f"{flags} --cfg=smpi/os:0:1:2 {flags} --cfg=smpi/or:0:3:-4 {flags}"
    assert Timing.parse(pasted) == as_timing(pasted) == Timing.parse("os:0:1:2 or:0:3:-4")


def test_fuzzing_gives_only_config_errors():
    fuzz_timings(random.Random(0), 3000)


def test_the_simulator_against_hand_sums():
    timing = Timing.parse("latency:1ms bandwidth:1MBps os:10us or:20us")
    hop, wire = 10e-6 + 1e-3 + 20e-6, 1016e-6

    def seconds(collective, algorithm, extra=""):
        text = f"{timing} {extra}"
        return pycoll.simulate(
            collective, ranks=8, nbytes=1000, timing=text, algorithm=algorithm
        ).seconds

    assert seconds("scan", "chain") == pytest.approx(7 * (hop + wire))
    assert seconds("allreduce", "recursive_doubling") == pytest.approx(3 * (hop + wire))
    assert seconds("bcast", "flat") == pytest.approx(
        hop + 7 * wire
    )  # one rank's sends share its link
    assert seconds("gather", "flat") == pytest.approx(hop + wire + 6 * 20e-6)  # others' overlap
    assert seconds("scan", "chain", "straggler:0:1s") == pytest.approx(1 + 7 * (hop + wire))
    shaken = [seconds("scan", "chain", f"jitter:1ms seed:{seed}") for seed in (1, 1, 2)]
    assert seconds("scan", "chain") < shaken[0] == shaken[1] != shaken[2]
    big = pycoll.simulate("scan", ranks=4096, nbytes=8, timing=timing)
    assert (big.algorithm, big.transfers) == ("recursive_doubling", 11 * 4096 + 1)
    assert Rehearsal("alltoall", 4096, 8, timing, "flat").cost() > 10**7


@pytest.mark.ranks(2)
def test_injection_really_delays(make, tmp_path):
    """Only lower bounds: a busy machine may take longer, but nothing may come early."""
    comm = make(timing="latency:20ms bandwidth:10MBps smpi/iprobe:5ms")
    peer, path = 1 - comm.rank, comm.bcast_object(tmp_path / "t.json")

    def lasts(action):
        began = comm.wtime()
        action()
        ended = comm.wtime()
        return comm.allreduce(ended, "max") - comm.allreduce(began, "min")

    with comm.trace(path), comm.window(100_000, "u1") as win:
        x = np.ones(100_000, "u1")
        assert lasts(lambda: comm.bcast(1.5)) >= 0.02
        assert lasts(lambda: comm.recv() if comm.rank else comm.send(x, 1)) >= 0.03
        assert lasts(lambda: (comm.send(x, peer), comm.recv())) >= 0.03
        assert lasts(lambda: win.read(peer, x)) >= 0.05
        assert lasts(lambda: (win.write(peer, x), win.post(peer), win.wait(peer))) >= 0.03
        assert lasts(lambda: [comm.iprobe() for _ in range(3)]) >= 0.03
    assert reading.load(path).injected > 0.1


def test_the_fit_finds_a_models_breaks():
    model = Timing.parse(
        "latency:10us bandwidth:1GBps lat-factor:1420:2;65536:6 bw-factor:0:0.3;65536:0.9"
    )
    rng = random.Random(0)

    def measure(nbytes):
        return model.transfer_time(nbytes) * rng.uniform(0.99, 1.01)

    points = {n: measure(n) for n in calibration.sizes_up_to(4 << 20)}
    segments = calibration.pin_breaks(calibration.fit(points.items()), points, measure)
    assert [segment.threshold for segment in segments] == [0, 1404, 65520]
    for nbytes in (0, 1404, 1405, 30_000, 65_521, 10**7):
        fitted = calibration.as_timing(segments).transfer_time(nbytes)
        assert fitted == pytest.approx(model.transfer_time(nbytes), rel=0.03)


@pytest.mark.parametrize(
    ("latency", "each_end", "burst"),
    [  # of four messages each way, in microseconds
        (50, 0, 50),
        (50, 3, 4 * 3 + 50 + 3),  # the last is sent, travels and is received
        (2, 6, 8 * 6),  # the ranks never wait
    ],
)
def test_a_calibration_tells_overheads_from_latency(latency, each_end, burst):
    segments = [calibration.Segment(0, (latency + 2 * each_end) * 1e-6, 1e-10)]
    fitted = calibration.as_timing(segments, calibration.fit_overhead(segments, burst * 1e-6))
    timing = Timing.parse(str(fitted))
    for overhead in (timing.send_overhead, timing.isend_overhead, timing.recv_overhead):
        assert overhead(8) == pytest.approx(each_end * 1e-6, abs=5e-8)
    for nbytes in (1, 65_535, 65_536, 10**7):
        expected = segments[0].predict(nbytes)
        assert calibration.one_way_seconds(timing, nbytes) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("overhead", [0, 2e-6])
@pytest.mark.parametrize(("both_ways", "expected"), [(2.0, 2.0), (1.6, 1.6), (1.1, 1.0)])
def test_a_calibration_tells_whether_a_rank_can_send_while_it_receives(
    overhead, both_ways, expected
):
    segments, nbytes = [calibration.Segment(0, 1e-5, 1e-9)], 1 << 22
    one_way = segments[0].predict(nbytes)
    per_byte = calibration.fit_byte_overhead(one_way, both_ways * one_way, nbytes)
    timing = Timing.parse(str(calibration.as_timing(segments, overhead, per_byte)))
    assert timing.isend_overhead(nbytes) == pytest.approx((expected - 1) * one_way, abs=2e-6)
    assert timing.isend_overhead(8) == pytest.approx(overhead / 2)
    assert calibration.one_way_seconds(timing, nbytes) == pytest.approx(one_way, rel=1e-3)


def calibrated(disturb):
    """`disturb` gets the number of the measurement, the size and the true time."""
    model, numbers = Timing.parse(LINK), itertools.count()

    def measure(nbytes):
        return disturb(next(numbers), nbytes, model.transfer_time(nbytes))

    _, segments = calibration.measure_and_fit(calibration.sizes_up_to(1 << 20), measure)
    return calibration.as_timing(segments)


def test_a_disturbed_calibration_measures_again():
    for first, last in ((0, 20), (45, 60), (40, 100), (0, 116)):
        timing = calibrated(
            lambda at, _, time, busy=range(first, last): 4e-3 if at in busy else time
        )
        for nbytes in (1, 10**5, 10**9):
            assert timing.transfer_time(nbytes) == pytest.approx(10e-6 + (nbytes + 16) / 1e9, 0.01)


def test_a_flat_last_segment_gives_no_endless_bandwidth():
    timing = calibrated(lambda _, nbytes, time: min(time, 6e-4))
    assert 0.5 < timing.transfer_time(10**9) < 2


@pytest.mark.parametrize(
    ("disturb", "complaint"),
    [
        (lambda at, nbytes, time: 4e-3, "give no bandwidth"),  # two ranks take turns on one core
        (lambda at, nbytes, time: time * 1.01**at, "never took the same time twice"),
    ],
)
def test_a_calibration_that_stays_disturbed_is_refused(disturb, complaint):
    with pytest.raises(ConfigError, match=complaint):
        calibrated(disturb)
