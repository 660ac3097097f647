"""Traces: recording what ranks do, writing it for Perfetto, and reporting on it."""
