"""What Linux and Slurm tell of this machine and this process."""
