import re

import pytest

from tests.support import ROOT, launch


@pytest.mark.parametrize("way", ["split", "dup"])
def test_time_and_memory_are_reported(way):
    job = launch(3, ROOT / "tools/communicators.py", way, "--count", 4)
    assert (job.status, job.err) == (0, "")
    assert re.match(rf"4 communicators by {way} on 3 ranks: [\d.]+ s\n.*: [+-][\d.]+ MiB", job.out)
