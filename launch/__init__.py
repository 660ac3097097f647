"""Starting ranks: the launcher, their placement, what each runs, and pools. Private to pycoll."""
