"""Plans run in virtual time, and exported for SimGrid to replay."""
