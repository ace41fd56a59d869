"""The `sampletables` command: arguments and printing, nothing else.

Start with `commands/trim`, a short command. `main` finds every module in `commands`, so a new file there
is a new command. The other modules are what commands share, such as `parameters`, `saving` and `output`.
"""
