"""What is behind a window: its memory, and the ways to a peer's."""
