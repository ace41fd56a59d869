"""The `sampletables` command: argument handling and printing."""
