import sys
from pathlib import Path

import pytest

from pycoll import ConfigError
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
    Path("bare").write_text("# hosts: two\na\nb\n")


@pytest.mark.parametrize(
    ("name", "hosts", "flags"),
    [
        ("mpich", "a:3,b:1", "-hosts a:3,b:1"),
        ("mpich", "a.example.org", "-hosts a.example.org"),
        ("mpich", "counted", "-f counted"),
        ("openmpi", "a:3,b:1", "--host a:3,b:1"),
        ("openmpi", "counted", "--hostfile counted"),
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
        ("bare", "-f", "# hosts: two\na\nb\n"),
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
