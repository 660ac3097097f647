"""mpi4py's collectives on pycoll. Importing `communicators` starts MPI."""
