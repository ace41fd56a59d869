"""What every editing command does with its result."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from sampletables.cli.output import echo, progress_bar
from sampletables.cli.suffixes import is_misnamed
from sampletables.errors import printable
from sampletables.formats import format_of
from sampletables.media import Media


@contextmanager
def usage_errors() -> Iterator[None]:
    """The library refuses an impossible request with ValueError; here that is one line and exit status 2."""
    try:
        yield
    except ValueError as error:
        click.echo(printable(error), err=True)
        raise click.exceptions.Exit(2) from error


def refuse_existing(output: str, force: bool) -> None:
    """Fail before any long work, and not only when the output is about to appear."""
    if os.path.exists(output) and not force:
        raise FileExistsError(errno.EEXIST, "File exists", output)


def save(media: Media, output: str, force: bool, **layout: Any) -> None:
    """Write `media` in its own format, then print what the edits noted."""
    format = format_of(media)
    write = format.require("write", media.name)
    with usage_errors():
        if is_misnamed(output, media.format):
            raise ValueError(
                f"{output}: {media.name} is {media.format.upper()}, and stays so; no edit converts a file. "
                f"End the name in {format.suffixes[0]}, and convert the result with FFmpeg"
            )
        with progress_bar(f"Writing {os.path.basename(output)}") as progress:
            write(output, media, overwrite=force, progress=progress, **layout)
    for note in media.notes:
        echo(note)
