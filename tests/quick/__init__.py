"""Quick tests of whatever a new Python, NumPy or mpi4py may break. They need no checkout."""
