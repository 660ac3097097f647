"""Watching a program from below, at MPI's profiling interface, whatever language it calls from."""
