"""What every editing command does with its result."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from sampletables import mp4, wav
from sampletables.cli.output import echo, progress_bar
from sampletables.errors import printable
from sampletables.media import Media

_SUFFIXES = {"mp4": (".mp4", ".m4a", ".m4v", ".mov", ".3gp"), "wav": (".wav", ".w64", ".rf64", ".bwf")}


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
    with usage_errors():
        for other, suffixes in _SUFFIXES.items():
            if other != media.format and output.lower().endswith(suffixes):
                raise ValueError(
                    f"{output}: {media.name} is {media.format.upper()}, and stays so; no edit converts a file"
                )
        with progress_bar(f"Writing {os.path.basename(output)}") as progress:
            write = mp4.write if media.format == "mp4" else wav.write
            write(output, media, overwrite=force, progress=progress, **layout)
    for note in media.notes:
        echo(note)
