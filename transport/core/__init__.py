"""The executor. With the compiled core, `executor.pyx` takes the place of `executor.py`."""
