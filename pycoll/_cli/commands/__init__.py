"""The subcommands of `pycoll`, but for `bench`: a module for each, with `main(argv, prog)`."""
