"""Plain data as bytes, for set-up and control messages. Loading them runs none of a sender's code.

Whoever can reach torch's store can write to it, so what comes from there may be anybody's.
"""

from __future__ import annotations

import io
import pickle
import sys
from typing import Any

from pycoll._util.interrupts import is_interrupt
from pycoll.errors import Error


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        """Numbers, strings and the built-in containers come by without this."""
        found = vars(sys.modules[module]).get(name) if module.startswith("pycoll.") else None
        if isinstance(found, type) and found.__bases__ == (tuple,) and found.__module__ == module:
            return found
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def dumps(value: Any) -> bytes:
    """Of numbers, strings, bytes, built-in containers and pycoll's named tuples."""
    return pickle.dumps(value, 5)


def loads(data: Any) -> Any:
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except Exception as error:
        if is_interrupt(error):
            raise
        raise Error(f"a message from another rank is not plain data: {error}") from None
