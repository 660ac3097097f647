"""Programs in plain mpi4py, and the checks that hold their rehearsals against outside judges."""
