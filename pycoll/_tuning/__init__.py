"""Choices that were measured on a machine, and the file that keeps them."""
