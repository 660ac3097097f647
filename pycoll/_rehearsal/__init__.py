"""Injected timing: a rank's clock, and how its calls are charged on it."""
