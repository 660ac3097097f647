"""Shared memory among the ranks of a host. It needs the compiled core."""
