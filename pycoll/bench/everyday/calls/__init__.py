"""A function for each kind of call. It gives pycoll's spelling, mpi4py's, and NumPy's answer."""
