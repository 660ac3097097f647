import re
import sys

from tests.support import ROOT, run


def test_each_size_and_the_ddp_step_have_a_ratio():
    job = run([sys.executable, ROOT / "tools/compare_gloo.py", "--rounds", 1, "--seconds", 0.001])
    assert job.status == 0, job.err
    assert len(re.findall(r"^ *(all_reduce of|a DDP step).*( +[\d.]+){3} *$", job.out, re.M)) == 6
