import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from pycoll import ConfigError
from pycoll.launch import launcher
from pycoll.launch.launcher import INTEL_MPI, MPICH, OPEN_MPI, Launcher
from tests.support import run, script

LAUNCHERS = {
    "mpich": Launcher("mpiexec", MPICH),
    "openmpi": Launcher("mpiexec", OPEN_MPI),
    "intel": Launcher("mpiexec", INTEL_MPI),
    "srun": Launcher("srun", MPICH),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_MPI_TYPE", "pmi2")
    Path("counted").write_text("a:3\nb:1\n")
    Path("bare").write_text("a\nb\n")


@pytest.mark.parametrize(
    ("name", "hosts", "flags"),
    [
        ("mpich", "a:3,b:1", "-hosts a:3,b:1"),
        ("mpich", "a.example.org", "-hosts a.example.org"),
        ("mpich", "counted", "-f counted"),
        ("openmpi", "a:3,b:1", "--map-by slot --host a:3,b:1"),
        ("openmpi", "counted", "--map-by slot --host a:3,b:1"),
        ("intel", "a,b", "-hosts a,b"),
        ("srun", "a:3,b", "--nodelist=a,a,a,b --distribution=arbitrary"),
        ("srun", "a:1,b:1", "--nodelist=a,b,a,b --distribution=arbitrary"),
        ("srun", "a,b", "--nodelist=a,b"),
        ("srun", "bare", "--nodelist={}/bare"),
    ],
)
def test_each_launcher_gets_its_own_flags(name, hosts, flags):
    command = LAUNCHERS[name].command(4, ["job"], hosts)
    assert " ".join(command).endswith(f" {flags.format(Path.cwd())} job")


@pytest.mark.parametrize(
    ("hosts", "flag", "text"),
    [
        ("a:3,b", "-machinefile", "a:3\nb:1\n"),
        ("counted", "-machinefile", "a:3\nb:1\n"),
        ("bare", "-f", "a\nb\n"),
    ],
)
def test_intel_mpi_gets_counts_in_a_machine_file(hosts, flag, text):
    *_, given, path = LAUNCHERS["intel"].command(4, [], hosts)
    assert (given, run(["cat", path]).out) == (flag, text)


@pytest.mark.parametrize("name", LAUNCHERS)
@pytest.mark.parametrize(
    ("hosts", "cause"),
    [
        ("./absent.txt", "no such file: ./absent.txt"),
        ("absent.txt", "no such file"),
        ("folder/hosts", "no such file"),
        (".", "not a file"),
        ("a,,b", "has no name"),
    ],
)
def test_bad_hosts_are_refused(name, hosts, cause):
    with pytest.raises(ConfigError, match=cause):
        LAUNCHERS[name].command(4, ["job"], hosts)


@pytest.mark.parametrize("name", ["intel", "srun"])
@pytest.mark.parametrize("hosts", ["a:0", "a:x", "a:"])
def test_a_count_that_we_must_read_is_checked(name, hosts):
    with pytest.raises(ConfigError, match="not a positive number"):
        LAUNCHERS[name].command(4, ["job"], hosts)


def test_run_reports_an_absent_file_in_one_line(tmp_path):
    options = ["-n", "2", "--hosts", "./absent.txt", script(tmp_path, "")]
    job = run([sys.executable, "-m", "pycoll", "run", *options])
    assert job[:3] == (2, "", "pycoll run: error: --hosts: no such file: ./absent.txt\n")


THREE_AND_ONE = {
    "hydra": b"a:3\nb:1\n",
    "open_mpi": b"a slots=3 max_slots=8\nb max-slots = 2 slots = 1  # the small one\n",
    "a_line_for_each_rank": b"a\na\na\nb",
    "cr": b"# hosts\ra:3\rb\r",
    "windows": "a:3\r\n\r\nb:1\r\n".encode("utf-8-sig"),
    "utf_16": "a\tslots=3\r\nb slots=1\r\n".encode("utf-16"),
}


def _handed_over(name, data, ranks=4):
    """The launcher's last flag: a list, or the text of a file."""
    Path("file").write_bytes(data)
    words = LAUNCHERS[name].command(ranks, [], "file")
    last = next(word for word in reversed(words) if word != "--distribution=arbitrary")
    last = last.removeprefix("--nodelist=")
    return Path(last).read_text() if os.path.exists(last) else last


@pytest.mark.parametrize("form", THREE_AND_ONE)
def test_srun_and_intel_mpi_take_every_plain_file(form):
    assert _handed_over("srun", THREE_AND_ONE[form]) == "a,a,a,b"
    assert _handed_over("intel", THREE_AND_ONE[form]) == "a:3\nb:1\n"


def test_every_plain_file_places_real_ranks(hosts):
    cases = [(data, "aaab") for data in THREE_AND_ONE.values()]
    cases += [(b"a\nb\na\nb\n", "abab"), (b"b:1\na:2\n", "baab"), (b"a\nb\n", "ab")]
    agents = ("HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC", "PRTE_MCA_plm_ssh_agent")
    variables = dict.fromkeys(agents, str(hosts.agent)) | {"HYDRA_LAUNCHER": "ssh"}
    starter, where = launcher.find(), "echo ${PMI_RANK:-$PMIX_RANK} $(hostname)"
    for data, expected in cases:
        encoding = "utf-16" if data.startswith(b"\xff") else "utf-8"
        text = re.sub(r"\b[ab]\b", lambda found: hosts.names[found[0]], data.decode(encoding))
        Path("file").write_bytes(text.encode(encoding))
        command = starter.command(len(expected), ["sh", "-c", where], "file")
        environment = starter.environment(len(expected), variables)
        job = run([hosts.agent, hosts.names["a"], shlex.join(command)], environment, 30)
        assert "".join(line[-1] for line in sorted(job.out.splitlines())) == expected, (data, job)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mpich", "a:2 binding=user:0,1\nb:2 ifhn=c\n"),
        ("intel", "a:2 binding=map=0,3\n"),
        ("openmpi", "a slots=2 username=me\n^b\n"),
        ("srun", "n[01-03,7],b*2\n"),
    ],
)
def test_a_launchers_own_options_reach_it_and_no_other(name, text):
    assert _handed_over(name, text.replace("\n", "\r\n").encode()) == text
    with pytest.raises(ConfigError, match=r"file, line 1: .* is not HOST"):
        _handed_over("openmpi" if name == "srun" else "srun", text.encode())


@pytest.mark.parametrize("name", LAUNCHERS)
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "file names no host"),
        (b"# none\n \n", "file names no host"),
        (b"a\nb 3\n", "line 2: 'b 3' is not HOST"),
        (b"a,3\n", "line 1"),
        (b"a:0\n", "not a positive number"),
        (b"a:2 slots=3\n", "line 1"),
        (b"caf\xe9\n", "line 1"),
    ],
)
def test_a_bad_file_is_refused_by_name(name, data, cause):
    with pytest.raises(ConfigError, match=cause):
        _handed_over(name, data)


def test_a_host_with_no_slots_gets_no_rank():
    assert _handed_over("srun", b"a slots=0\nb slots=2\n", 2) == "b,b"


def test_max_slots_holds_under_other_launchers():
    with pytest.raises(ConfigError, match="would put 4 on a"):
        _handed_over("mpich", b"a slots=2 max_slots=3\n")
