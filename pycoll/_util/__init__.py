"""Small tools that know nothing of ranks."""
