"""Starting ranks: the `pycoll` command and the pytest plugin. Private to pycoll."""
