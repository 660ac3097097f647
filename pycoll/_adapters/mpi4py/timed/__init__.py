"""The adapter under timing or tracing, where it covers all of a program's communication.

Nothing here is imported unless one of the two is on, so it costs other programs nothing.
"""
