"""One job, plain or accelerated. Nothing else differs between the two."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pycoll.launch import launcher
from tools.comparing import ROOT, variables_for

SIDES = PLAIN, ACCELERATED = "plain", "accelerated"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def launch(side: str, ranks: int, program: Sequence[object], folder: Path, limit: float) -> str:
    """Run in `folder`. Returns "" if the status was 0, or else how it ended and its last lines."""
    command = [sys.executable, "-m", "pycoll", "run", "-n", str(ranks)]
    command += [*["--accelerate"] * (side == ACCELERATED), *map(str, program)]
    variables = os.environ | _ONE_THREAD | variables_for(Path(sys.executable), ranks)
    variables["PYTHONPATH"] = str(ROOT)
    log = folder / f"{side}.log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, cwd=folder, env=variables, stdout=file, stderr=file) as job,
    ):
        try:
            if not job.wait(limit):
                return ""
            ending = f"ended with status {job.returncode}"
        except subprocess.TimeoutExpired:
            ending = f"was stopped after {limit:g} s"
        finally:
            launcher.stop(job)
    last = log.read_text(errors="replace").splitlines()[-25:]
    return "\n    ".join([f"the {side} job {ending}", *last])
