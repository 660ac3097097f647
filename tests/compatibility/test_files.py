"""The files in released/ open whole, and new ones have every key that those have.

0.1.0 wrote them all, and they are never written again. tuning.json is its `tune --show --json` of
tuning.bin.
"""

import csv
import json
import os
import re

import pytest

import pycoll
from tests.compatibility.surface import PYCOLL, RELEASED, output_of
from tests.support import run, script


def load(path):
    return json.loads(path.read_text())


def keys_of(value, path=""):
    """Each key at any depth, with its value's type. JSON has one type of number."""
    if isinstance(value, dict):
        return {key for name in value for key in keys_of(value[name], f"{path}/{name}")}
    if isinstance(value, list):
        return {(path, list)} | {key for item in value for key in keys_of(item, f"{path}[]")}
    return {(path, float if type(value) is int else type(value))}


@pytest.mark.parametrize("name", ["timing.txt", "timing.xml"])
def test_a_timing_file_opens(name):
    assert pycoll.Timing.load(RELEASED / name) == pycoll.Timing.parse(
        "latency:3.6844e-06s bandwidth:10315000000Bps "
        "smpi/lat-factor:0:0.21258;21:1.0983 smpi/bw-factor:0:0.00053467;21:1.0"
    )
    timing = pycoll.Timing.load(RELEASED / name)
    for nbytes, latency_factor, bandwidth_factor in [(1, 0.21258, 0.00053467), (1000, 1.0983, 1)]:
        seconds = 3.6844e-6 * latency_factor + (nbytes + 16) / (10.315e9 * bandwidth_factor)
        assert timing.transfer_time(nbytes) == pytest.approx(seconds)


def test_a_tuning_file_opens():
    shown = json.loads(output_of("tune", "--show", RELEASED / "tuning.bin", "--json"))
    released = load(RELEASED / "tuning.json")
    assert keys_of(released) <= keys_of(shown)
    for key in ("machine", "transport", "hosts"):
        assert shown[key] == released[key]
    for now, before in zip(shown["choices"], released["choices"], strict=True):
        assert before.items() <= now.items()


def test_a_tuning_file_is_obeyed():
    call = ["allgather", "-n", "2", "--bytes", "256"]
    assert re.search(
        r"algorithm +bruck", output_of("explain", *call, "--tuning", RELEASED / "tuning.bin")
    )


def test_a_trace_opens(tmp_path):
    report = output_of("report", RELEASED / "trace.json", "--html", tmp_path / "page.html")
    assert "3 ranks, 153 ms" in report and "Rank 2 is late" in report
    assert re.search(r"allreduce +3 +299 ms +6.86 ms", report)
    assert report.count("2.34 KiB") == 6  # three calls of 800 bytes, on each link
    assert "Rank 2 is late" in (tmp_path / "page.html").read_text()


def test_a_new_trace_has_the_released_keys(tmp_path):
    path = script(tmp_path, "pycoll.world().allreduce(np.ones(100))")
    variables = {"PYCOLL_TRACE": str(tmp_path / "trace.json")}
    job = run([*PYCOLL, "run", "-n", "3", path], os.environ | variables)
    assert job.status == 0, job.err
    new, released = load(tmp_path / "trace.json"), load(RELEASED / "trace.json")
    assert keys_of(released) <= keys_of(new)
    assert new["otherData"]["format"] == "pycoll-trace"

    def kinds(trace):
        return {(event["ph"], event.get("cat")) for event in trace["traceEvents"]}

    assert kinds(released) <= kinds(new)


def test_new_benchmark_files_have_the_released_keys(tmp_path):
    options = "-c scan -s 8,1K --rounds 1 --seconds 0.001 --json bench.json --csv bench.csv"
    output_of("run", "-n", "2", "-m", "pycoll.bench", *options.split(), cwd=tmp_path)
    new, released = load(tmp_path / "bench.json"), load(RELEASED / "bench.json")
    assert keys_of(released) <= keys_of(new)
    for key in ("format", "ranks", "hosts", "mode", "dtype", "op", "root"):
        assert new[key] == released[key]
    new_rows, released_rows = (
        csv.DictReader((folder / "bench.csv").read_text().splitlines())
        for folder in (tmp_path, RELEASED)
    )
    for now, before in zip(new_rows, released_rows, strict=True):
        assert before.keys() <= now.keys()
        for column in ("collective", "nbytes", "ranks", "dtype", "op", "mode", "wrong"):
            assert now[column] == before[column]
