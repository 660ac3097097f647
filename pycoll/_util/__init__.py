"""Small tools that need no communicator."""
