"""What pytest would say of a test in one process arrives from every rank."""

import re

import pytest

from tests.pycoll._pytest.sessions import pytest_on


@pytest.fixture(scope="module", params=[None, 3], ids=["launched", "in_place"])
def ranks(request):
    return request.param


def test_no_failure_of_the_last_rank_alone_passes(tmp_path, ranks):
    chosen = ["-k", "not dies"] if ranks else []  # there a death ends the job
    session = pytest_on(tmp_path, "last_rank", *chosen, ranks=ranks, COUNT=str(ranks or 2))
    cases = {name.partition("[")[0]: case for name, case in session.cases.items()}
    if pytest.version_tuple < (9,):
        del cases["subtest"]
    assert session.status == 1 and len(cases) >= 11, session.out
    for name, case in cases.items():
        expected = "error" if name.endswith(("setup", "teardown")) else "failure"
        assert case.verdict == expected, name + session.out
        if name.startswith("dies"):
            assert "crashed" in case.text
        else:
            assert f"failed on rank {(ranks or 2) - 1}" in case.text, name
            assert "the cause" in case.text or name == "system_exit"
    assert "At index 1 diff" in cases["assertion"].text
    if "subtest" in cases:  # the later ones still had their communicator
        assert "contains 1 failed subtest" in cases["subtest"].text and "(n=1)" in session.out


@pytest.fixture(scope="module")
def session(tmp_path_factory, ranks):
    options = [] if ranks else ["--log-file=all.log"]
    return pytest_on(tmp_path_factory.mktemp("suite"), "reporting", *options, ranks=ranks)


def test_output_and_logs_come_with_their_rank(session):
    for rank in range(3):
        for stream, text in [("stdout", "out"), ("stderr", "err"), ("log", "log")]:
            section = rf"Captured {stream} (call )?of rank {rank} -+\n.*{text} of {rank}"
            assert re.search(section, session.out), session.out
            assert f"{text} of {rank}" in session.cases["speaks[3ranks]"].text


def test_the_log_file_and_warnings_at_import(session, ranks):
    if ranks:  # each rank is a session of its own
        assert "UserWarning: at import" in session.out
        return
    lines = (session.folder / "all.log").read_text().splitlines()
    assert sorted(line[line.index("[") :] for line in lines) == [
        f"[rank {rank}] log of {rank}" for rank in range(3)
    ]
    assert session.out.count("at import (on rank 1)") == 1


def test_a_warning_is_in_the_summary_with_its_rank(session):
    assert "DeprecationWarning: OwnWarning: careful (on rank 1)" in session.out


def test_properties_come_with_their_rank(session):
    properties = session.cases["speaks[3ranks]"].properties
    assert {name: value for name, value in properties.items() if "share" in name} == {
        "share": "0",
        "share[rank 1]": "10",
        "share[rank 2]": "20",
    }
    assert "<lambda>" in properties["unpicklable[rank 2]"]
    suite = [(p.get("name"), p.get("value")) for p in session.junit.find("properties")]
    assert suite == [("host", "host0"), ("host[rank 1]", "host1"), ("host[rank 2]", "host2")]


def test_fixtures_are_torn_down_after_a_failure(session):
    verdicts = [session.verdicts()[f"{name}[3ranks]"] for name in ("before", "speaks", "after")]
    assert verdicts == ["passed", "failure", "passed"]
    notes = (session.folder / "notes.txt").read_text()
    made = re.findall(r"up (\d+)", notes)
    assert len(made) >= 3 and sorted(made) == sorted(re.findall(r"down (\d+)", notes))


def test_all_ranks_have_the_same_parameters(session):
    cases = {n: case for n, case in session.cases.items() if n.startswith(("set[", "objects["))}
    assert [case.verdict for case in cases.values()] == ["passed"] * 7, session.out
    assert {case.properties.get("letter") for case in cases.values()} == {*"abcd", None}


def test_parameters_that_cannot_be_matched_get_a_warning(session):
    assert [v for n, v in session.verdicts().items() if "of_its_own" in n] == ["passed"]
    warned = set(re.findall(r"test_it.py:\d+: UserWarning: the parameters differ.*", session.out))
    assert len(warned) == 1 and warned.pop().endswith("(on ranks 1-2)")


def test_a_unittest_class_runs_at_each_count(session):
    for count in (2, 3):
        case = session.cases[f"method[{count}ranks]"]
        assert (case.verdict, case.properties["size"]) == ("passed", str(count))


def test_mpi_comm_and_shared_tmp_path(session):
    assert [session.verdicts()[f"fixtures[{n}ranks]"] for n in (2, 3)] == ["passed"] * 2, (
        session.out
    )


def test_the_world_in_a_larger_job(session, ranks):
    case = session.cases["world_alone[2ranks]"]
    assert case.verdict == ("skipped" if ranks else "passed")
    assert not ranks or "MPI.COMM_WORLD has 3" in case.text


def test_a_stray_message_is_blamed_on_its_own_test(session):
    case = session.cases["leaves_a_message[2ranks]"]
    assert case.verdict == "failure" and "from rank 0 to rank 1" in case.text
    assert session.verdicts()["next_message[2ranks]"] == "passed"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("counts_on_a_parameter[1]", "takes one count, not [2, 3]"),
        ("bad_timeout[2ranks]", "seconds, not 'soon'"),
        ("bad_timing[2ranks]", "timing: "),
        ("no_marker", "needs a marker"),
    ],
)
def test_a_wrong_marker_fails_only_its_test(session, name, cause):
    assert session.cases[name].verdict == "error" and cause in session.cases[name].text


def test_timing_reaches_the_world(tmp_path, ranks):
    session = pytest_on(tmp_path, "slowed", ranks=ranks)
    expected = ["passed"] * 5 + ["skipped" if ranks else "passed"] * 3 + ["passed", "failure"]
    assert list(session.verdicts().values()) == expected, session.out
    assert "from rank 0 to rank 2" in session.cases["leaves_a_message[3ranks]"].text
