"""What the checks share."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).parent
CG = HERE.parent.parent / "examples/poisson_cg_mpi4py.py"
JACOBI = CG.with_name("jacobi_mpi4py.py")


def output_of(command: Sequence[object], folder: Path | None = None) -> str:
    """Its standard output, and then its standard error."""
    words = [str(word) for word in command]
    job = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=900)
    if job.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{job.stdout}{job.stderr}")
    return job.stdout + job.stderr


def pycoll(*words: object) -> str:
    return output_of([sys.executable, "-m", "pycoll", *words])


def compare(label: str, ours: float, judge: str, theirs: float, tolerance: float) -> bool:
    """Prints a line, and says whether the two agree."""
    error = ours / theirs - 1
    verdict = "" if abs(error) <= tolerance else f", past the {tolerance:.0%} allowed"
    print(f"{label}: {ours:.6f} s, {judge} {theirs:.6f} s, {error:+.1%}{verdict}", flush=True)
    return not verdict
