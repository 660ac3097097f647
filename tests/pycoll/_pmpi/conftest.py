from pathlib import Path

import pytest

from pycoll.launch import launcher
from tests.support import run


@pytest.fixture(scope="session")
def solver(tmp_path_factory):
    """A line of Python that loads `solver.c`, built for this MPI."""
    path = tmp_path_factory.mktemp("solver") / "solver.so"
    compiler, library = Path(launcher.find().path).with_name("mpicc"), launcher.library().path
    if not compiler.exists():
        pytest.skip("this MPI has no mpicc")
    words = ["-shared", "-fPIC", "-pthread", f"-Wl,-rpath,{library.parent}", "-o", path]
    built = run([compiler, *words, Path(__file__).with_name("solver.c")])
    assert built.status == 0, built.err
    return f"import ctypes; solver = ctypes.PyDLL({str(path)!r}); solver.start()"
