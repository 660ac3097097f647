"""The pytest plugin: tests marked `ranks` run on that many real ranks."""
