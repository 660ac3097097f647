"""Programs written for mpi4py by others, run plain and under `pycoll run --accelerate`."""
