"""`sampletables boxes`: the box or chunk tree."""

import click

from sampletables import opening
from sampletables.cli.output import echo
from sampletables.formats import format_of, recognise
from sampletables.limits import DEFAULT_LIMITS
from sampletables.opening import as_source
from sampletables.source import HEAD_BYTES


@click.command()
@click.argument("path", metavar="FILE")
def command(path: str) -> None:
    """Print every box or chunk with its offset and size, as far as a damaged file allows."""
    source = as_source(path)
    with source.open() as reader:
        head = reader.read(0, min(source.size, HEAD_BYTES))
        # Opening a file that no format recognises raises, and says what the file is.
        format = recognise(head) or format_of(opening.open(source))
        tree = format.require("tree", source.name)
        echo(f"{'offset':>12} {'size':>12}  type")
        for depth, kind, offset, size in tree(reader, DEFAULT_LIMITS):
            cut = "  (runs past the end of the file)" if offset + size > source.size else ""
            echo(f"{offset:>12} {size:>12}  {'  ' * depth}{kind}{cut}")
