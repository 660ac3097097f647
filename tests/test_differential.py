"""The compiled core on each transport, the plain-Python path and NumPy give the same results."""

import pytest

from tests.support import ROOT, launch

CALLS = {2: 200, 3: 120, 4: 70, 5: 50, 6: 35, 7: 35}  # by ranks, in each of two modes


@pytest.mark.parametrize("ranks", CALLS)
def test_every_path_gives_numpys_results(plain_path, ranks):
    hosts = {"PYCOLL_PRETEND_HOSTS": "0,0,1"} if ranks in (4, 7) else {}
    program = ["-P", "-m", "tests.differential", ranks, CALLS[ranks]]
    compiled = launch(ranks, *program, "auto", "mpi", PYTHONPATH=str(ROOT), **hosts)
    assert compiled.status == 0, compiled.err
    plain = launch(ranks, *program, "mpi", PYTHONPATH=f"{plain_path}:{ROOT}")
    assert plain.status == 0, plain.err
    digest = plain.out.split()[-1]
    assert compiled.out + plain.out == f"compiled {digest}\n" * 2 + f"plain {digest}\n"
