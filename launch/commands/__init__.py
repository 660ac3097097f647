"""The subcommands of `pycoll`, a module for each. Each has `main(argv)`."""
