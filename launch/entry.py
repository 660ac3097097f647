"""The script that runs the `main` of one of pycoll's modules, found as its caller would find it."""

import importlib
import json
import os
import sys

_VARIABLE = "_PYCOLL_PATH"


def variables() -> dict[str, str]:
    path = [folder for folder in sys.path if isinstance(folder, str)]
    return {_VARIABLE: json.dumps(path).encode().hex()}


if __name__ == "__main__":
    # Python's own modules go first: the caller had them loaded before it extended its path.
    sys.path[:0] = [os.path.dirname(os.__file__), *json.loads(bytes.fromhex(os.environ[_VARIABLE]))]
    importlib.import_module(sys.argv.pop(1)).main()
