"""The script that a launched rank runs: pytest, with the `sys.path` that its session began with.

`python -m pytest` would import from the current folder, which the `pytest` command does not.
"""

import json
import sys

import pytest

if __name__ == "__main__":
    with open(sys.argv.pop(1), encoding="utf-8") as file:
        sys.path[:] = json.load(file)["path"]
    sys.exit(pytest.main())
