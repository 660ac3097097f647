"""Making, guarding, tracing and closing a communicator."""
