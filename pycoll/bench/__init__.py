"""`python -m pycoll.bench`: check and time the collectives beside mpi4py's own."""
