#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=16
#SBATCH --time=00:15:00

# mpi4py must load the site's MPI, the one that srun starts: load its module here.
export PYCOLL_TIMEOUT=300

# As srun's --mpi: pmix for Open MPI, pmi2 for MPICH and Intel MPI. Leave it out if the site sets one.
export SLURM_MPI_TYPE=pmix

# Optional, and needed only once for each layout of ranks and hosts.
[ -f tuning.bin ] || srun pycoll tune --output tuning.bin

srun --kill-on-bad-exit pycoll run --tuning tuning.bin job.py
