"""The script that a launched rank runs: pytest, with the `sys.path` that its session began with.

`python -m pytest` would import from the current folder, which the `pytest` command does not.
"""

import contextlib
import json
import sys

import pytest

if __name__ == "__main__":
    with open(sys.argv.pop(1), encoding="utf-8") as file:
        job = json.load(file)
    if job["timed"]:
        from pycoll._pmpi import loading

        with contextlib.suppress(loading.UnwatchableError):  # then only collectives are slowed
            loading.load()
    sys.path[:] = job["path"]
    sys.exit(pytest.main())
