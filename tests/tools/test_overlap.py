import re

from tests.support import ROOT, launch


def test_each_kind_of_work_and_the_idle_cost_are_reported():
    flags = ["--nbytes", 400_000, "--work", 0.002, "--rounds", 1, "--idle", 0.01]
    job = launch(3, ROOT / "tools/overlap.py", *flags)
    assert (job.status, job.err) == (0, "")
    assert len(re.findall(r"^\w+ +(calls|thread)( +[\d.]+){4}$", job.out, re.MULTILINE)) == 6
    assert re.search(r"idle: [\d.]+% of a core\nwith an open irecv: [\d.]+%", job.out)
