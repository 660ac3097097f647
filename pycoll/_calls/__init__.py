"""Each call of the communicator, as a check of its arguments and a generator that does its work."""
