"""What pycoll does as the process ends.

Python runs exit handlers in the reverse order of their registration. This one is registered when
pycoll is imported, so that the handlers which a program registers later may still communicate.
"""

import atexit
from collections.abc import Callable

actions: list[Callable[[], None]] = []
last_actions: list[Callable[[], None]] = []  # once all communicators are closed
has_begun = False


@atexit.register
def run() -> None:
    global has_begun
    has_begun = True
    for action in actions + last_actions:
        action()
