"""`python -m benchmarks [NAME...]`: run the named benchmarks, or all, one after another."""

import importlib
import re
from pathlib import Path

import click

# A benchmark is a module with a `run()`. Looking for it in the text spares importing every peer.
NAMES = [
    path.stem
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
    if re.search(r"^def run\(\)", path.read_text(), re.MULTILINE)
]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    """Run benchmarks. Leave the machine otherwise idle."""
    for name in names or NAMES:
        print(f"\n== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").run()


main()
