"""`sampletables boxes`: the box or chunk tree."""

import click

from sampletables import opening
from sampletables.cli.output import echo
from sampletables.limits import DEFAULT_LIMITS
from sampletables.mp4.reader import looks_like_mp4
from sampletables.mp4.tree import list_boxes
from sampletables.source import as_source
from sampletables.wav.reader import looks_like_wav
from sampletables.wav.tree import list_chunks


@click.command()
@click.argument("path", metavar="FILE")
def command(path: str) -> None:
    """Print every box or chunk with its offset and size, as far as a damaged file allows."""
    source = as_source(path)
    with source.open() as reader:
        head = reader.read(0, min(source.size, 64))
        if not (looks_like_mp4(head) or looks_like_wav(head)):
            opening.open(source)  # Raises, and names the format.
        echo(f"{'offset':>12} {'size':>12}  type")
        for depth, kind, offset, size in (list_boxes if looks_like_mp4(head) else list_chunks)(
            reader, DEFAULT_LIMITS
        ):
            cut = "  (runs past the end of the file)" if offset + size > source.size else ""
            echo(f"{offset:>12} {size:>12}  {'  ' * depth}{kind}{cut}")
