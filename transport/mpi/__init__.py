"""What MPI serves: a group, lanes over its point-to-point calls, and the end of a job."""
