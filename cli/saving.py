"""What every editing command does with its result."""

import errno
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from sampletables import mp4, wav
from sampletables.cli.output import echo, progress_bar
from sampletables.cli.suffixes import is_misnamed, promises
from sampletables.errors import UnsupportedError, printable
from sampletables.formats import Format, format_of
from sampletables.media import Media
from sampletables.mp4.conversion import as_mp4
from sampletables.stores.locations import as_location, is_shard
from sampletables.wav.conversion import as_wav

if TYPE_CHECKING:
    from sampletables.pipeline.jobs.jobs import Jobs
    from sampletables.pipeline.jobs.rewrite_job import Rewritten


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


def refuse_input(output: str, *inputs: str) -> None:
    """For a command that guesses: its inputs must remain for another try."""
    with usage_errors():
        for path in filter(os.path.exists, inputs):
            if os.path.exists(output) and os.path.samefile(path, output):
                raise ValueError(f"{output}: is an input, which is never replaced; name another file")


def refuse_cluster(source: str, cluster: dict[str, Any]) -> None:
    with usage_errors():
        if given := [name for name, value in cluster.items() if value is not None]:
            raise ValueError(
                f"{as_location(source)}: is one file, so --{given[0].replace('_', '-')} does not apply"
            )


def format_for(media: Media, output: str) -> Format:
    """The format whose edits and writer make `output` of `media`. A name that none can have is refused."""
    format = format_of(media)
    if format.write is None or format.name == "wav":
        return format
    with usage_errors():
        if not promises(output, "wav"):
            _refuse_misnamed(media, output, "mp4" if format.write is mp4.write else format.name)
            return format
        try:
            return format_of(as_wav(media))
        except UnsupportedError as error:
            raise ValueError(error) from error


def converted(media: Media, output: str) -> Media:
    """`media` in the format that `output` gets, with notes on what that leaves out."""
    write = format_for(media, output).write
    return as_wav(media) if write is wav.write else as_mp4(media) if write is mp4.write else media


def _refuse_misnamed(media: Media, output: str, format: str) -> None:
    if not is_misnamed(output, format):
        return
    if format == "mp4":
        can = "only MP4 is written, or by rewrite, trim and concat also WAV of lossless sound. "
        can += "End the name in .mp4, .m4a or .wav"
    else:
        can = (
            f"{media.name} is {format.upper()}, and stays so. End the name in {format_of(media).suffixes[0]}"
        )
    raise ValueError(f"{output}: {can}, and convert the result with FFmpeg")


def store(media: Media, output: str, force: bool, **layout: Any) -> None:
    """Write `media` in its own format."""
    write = format_of(media).require("write", media.name)
    with usage_errors():
        _refuse_misnamed(media, output, media.format)
        with progress_bar(f"Writing {os.path.basename(output)}") as progress:
            write(output, media, overwrite=force, progress=progress, **layout)


def save(media: Media, output: str, force: bool, **layout: Any) -> None:
    """Write `media`, then print what the edits noted."""
    store(media, output, force, **layout)
    for note in media.notes:
        echo(note)


def write_all(
    label: str, folder: str, cluster: dict[str, Any], run: "Callable[[Jobs], list[Rewritten] | None]"
) -> None:
    """Run a job that writes a folder of files. Print what it says of each, and the totals."""
    from sampletables.cli.cluster import open_jobs, thread_pool  # One file must not pay for its imports.

    if is_shard(folder):
        raise click.UsageError("OUT is the folder for the rewritten files and shards, not a shard's name")
    with open_jobs(label, thread_pool, **cluster) as jobs, usage_errors():
        results = run(jobs)
    if results is None:
        return
    counts = Counter(result.status for result in results)
    for result in results:
        if result.reason:
            click.echo(printable(f"{result.file}: {result.reason}"), err=True)
    kept = f"{counts['kept']:,} kept" + " (there already; --force replaces them)" * bool(counts["kept"])
    echo(f"{folder}: {counts['written']:,} written, {kept}, {counts['failed']:,} failed")
    if counts["failed"]:
        raise click.exceptions.Exit(1)
