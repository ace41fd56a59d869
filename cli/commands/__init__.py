"""One module per subcommand, named after it. Each defines a click command called `command`."""
