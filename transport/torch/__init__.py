"""What torch serves: a group over its store, and lanes over Gloo's point-to-point calls."""
