"""`python -m sampletables`."""

from sampletables.cli.main import main

main()
