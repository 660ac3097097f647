"""What 0.1.0 released keeps working. These tests use the public surface alone, and allow more."""
