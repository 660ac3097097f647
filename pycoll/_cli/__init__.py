"""The `pycoll` command, and the console that its subcommands share."""
