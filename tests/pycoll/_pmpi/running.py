import sys
import textwrap

from tests.support import run, script

WITH_MPI4PY = """
from mpi4py import MPI
world = MPI.COMM_WORLD
rank, size, x = world.rank, world.size, np.ones(10)
left, right = (rank - 1) % size, (rank + 1) % size
"""
VIRTUAL = "clock:virtual cpu-factor:0"


def program(folder, *texts):
    return script(folder, WITH_MPI4PY + "\n".join(map(textwrap.dedent, texts)))


def pycoll(*words, status=0, **options):
    job = run([sys.executable, "-m", "pycoll", *words], **options)
    assert job.status == status, job.out + job.err
    return job
