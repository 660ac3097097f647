"""Each release's files open whole, and new ones have every key that those have."""

import csv
import json
import os
import re

import pytest

import pycoll
from tests.compatibility.surface import PYCOLL, RELEASED, each_file, load, output_of
from tests.support import run, script

JOB = """
    comm = pycoll.world()
    comm.allreduce(np.ones(100))
    comm.sendrecv(np.ones(100), (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size)
"""
BENCH = "run -n 2 -m pycoll.bench --rounds 1 --seconds 0.001"
WRITERS = {
    "trace.json": "run -n 3 job.py",
    "bench.json": f"{BENCH} -c scan -s 8,1K --json bench.json --csv bench.csv",
    "everyday.json": f"{BENCH} --everyday -k offset --json everyday.json",
    "rehearsal.json": "rehearse -n 1,3 --timing ethernet-10g --json rehearsal.json job.py",
}


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """Gives a file of each kind, as it is written today."""
    folder = tmp_path_factory.mktemp("new")
    script(folder, JOB)

    def written(name):
        if not (folder / name).exists():
            variables = {"PYCOLL_TRACE": name} if name == "trace.json" else {}
            job = run([*PYCOLL, *WRITERS[name].split()], os.environ | variables, cwd=folder)
            assert job.status == 0, job.out + job.err
        return folder / name

    return written


def contents_of(stored):
    return load(stored.with_name("contents.json"))[stored.name]


def keys_of(value, path=""):
    """Each key at any depth, with its value's type. JSON has one type of number."""
    if isinstance(value, dict):
        return {key for name in value for key in keys_of(value[name], f"{path}/{name}")}
    if isinstance(value, list):
        return {(path, list)} | {key for item in value for key in keys_of(item, f"{path}[]")}
    return {(path, float if type(value) is int else type(value))}


def test_each_stored_file_is_of_a_kind_that_is_tested():
    tested = {*WRITERS, "bench.csv", "timing.txt", "timing.xml", "tuning.bin", "tuning.json"}
    assert {path.name for path in RELEASED.glob("*/*")} - tested == {
        "surface.json",
        "contents.json",
    }


@each_file("timing.*")
def test_a_timing_file_opens(stored):
    timing, contents = pycoll.Timing.load(stored), contents_of(stored)
    assert timing == pycoll.Timing.parse(contents["config"])
    for nbytes, seconds in contents["transfer_seconds"].items():
        assert timing.transfer_time(int(nbytes)) == pytest.approx(seconds)


@each_file("tuning.bin")
def test_a_tuning_file_opens(stored):
    shown = json.loads(output_of("tune", "--show", stored, "--json"))
    released = load(stored.with_suffix(".json"))
    assert keys_of(released) <= keys_of(shown)
    for key in ("machine", "transport", "hosts"):
        assert shown[key] == released[key]
    for now, before in zip(shown["choices"], released["choices"], strict=True):
        assert before.items() <= now.items()


@each_file("tuning.bin")
def test_a_tuning_file_is_obeyed(stored):
    contents = contents_of(stored)
    explained = output_of("explain", *contents["call"].split(), "--tuning", stored)
    assert re.search(rf"algorithm +{contents['algorithm']}", explained)


@each_file("trace.json")
def test_a_trace_opens(tmp_path, stored):
    contents = contents_of(stored)
    report = " ".join(output_of("report", stored, "--html", tmp_path / "page.html").split())
    assert [line for line in [*contents["report"], contents["verdict"]] if line not in report] == []
    assert contents["verdict"] in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", WRITERS)
def test_a_new_file_has_every_released_key(new, name):
    now = load(new(name))
    for before in map(load, RELEASED.glob(f"*/{name}")):
        assert keys_of(before) <= keys_of(now)
        assert now.get("otherData", now)["format"] == before.get("otherData", before)["format"]


@each_file("trace.json")
def test_a_new_trace_has_the_released_kinds_of_event(new, stored):
    def kinds(path):
        return {(event["ph"], event.get("cat")) for event in load(path)["traceEvents"]}

    assert kinds(stored) <= kinds(new("trace.json"))


@each_file("bench.json")
def test_new_benchmark_files_describe_a_run_alike(new, stored):
    paths = (new("bench.json"), stored)
    now, before = map(load, paths)
    for key in ("ranks", "hosts", "mode", "dtype", "op", "root"):
        assert now[key] == before[key]
    tables = [csv.DictReader(path.with_suffix(".csv").read_text().splitlines()) for path in paths]
    for now, before in zip(*tables, strict=True):
        assert before.keys() <= now.keys()
        for column in ("collective", "nbytes", "ranks", "dtype", "op", "mode", "wrong"):
            assert now[column] == before[column]
