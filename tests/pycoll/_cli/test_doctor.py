"""Each fault is put into the doctor and its trial by a sitecustomize module."""

import os
import sys

import pytest

from tests.support import launch, run

AFTER_EACH_ALLREDUCE = """
import ctypes, os, warnings, pycoll
class Faulty(pycoll.Communicator):
    def allreduce(self, x, op):
        x = super().allreduce(x, op)
        {}
        return x
pycoll.Communicator = Faulty
"""
FAULTS = {
    "crash": (
        AFTER_EACH_ALLREDUCE.format("os.kill(os.getpid(), 11)"),
        ["FAIL  two ranks", "crashed (Segmentation fault)", "--force-reinstall"],
    ),
    "wrong result": (
        AFTER_EACH_ALLREDUCE.format("x[0] += self.rank * (op == 'sum')"),
        ["FAIL  two ranks", "wrong results: the sum of float64\n"],
    ),
    "warning": (
        AFTER_EACH_ALLREDUCE.format("warnings.warn('going away', DeprecationWarning)"),
        ["note  warning", "going away", "Upgrade pycoll"],
    ),
    "no memfd_create in the C library": (
        "import ctypes; ctypes.CDLL.memfd_create = property()",
        ["note  shared memory", "cannot create shared memory"],
    ),
    "no memfd_create in Python": (
        "import os; vars(os).pop('memfd_create', None)",
        ["ok    shared memory"],
    ),
    "free-threaded": (
        "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
        ["note  free-threaded", "PYTHON_GIL=1"],
    ),
    "old mpi4py": (
        "import importlib.metadata as m; v = m.version\n"
        "m.version = lambda name: '3.1.6' if name == 'mpi4py' else v(name)",
        ["FAIL  mpi4py", "3.1.6 is too old", "pip install 'mpi4py>="],
    ),
}


@pytest.fixture(autouse=True)
def _no_question_to_a_real_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_MPI_TYPE", "pmi2")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_cure(tmp_path, fault):
    code, phrases = FAULTS[fault]
    (tmp_path / "sitecustomize.py").write_text(code)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path}
    job = run([sys.executable, "-m", "pycoll", "doctor"], variables, cwd=tmp_path)
    assert [phrase for phrase in phrases if phrase not in job.out] == [], job.out + job.err
    assert job.status == ("FAIL" in job.out)


def test_under_a_launcher_it_tries_those_ranks():
    job = launch(3, "-m", "pycoll", "doctor")
    assert job.status == 0, job.out + job.err
    assert job.out.count("ok    these 3 ranks") == job.out.count("ok    shared memory") == 1


def test_it_runs_nothing_that_lies_in_the_current_folder(tmp_path):
    for name in ("json", "numpy", "mpi4py"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    job = run([sys.executable, "-P", "-m", "pycoll", "doctor"], cwd=tmp_path)
    assert "ok    two ranks" in job.out and not (tmp_path / "ran").exists(), job.out
