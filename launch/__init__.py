"""Starting ranks: the launcher, their placement and what each runs. Private to pycoll."""
