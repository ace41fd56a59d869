"""`sampletables rewrite`: store a file, or each of many, again with new tables and the same samples."""

from fractions import Fraction
from typing import Any

import click

import sampletables as st
from sampletables.cli.corpus_summary import is_corpus
from sampletables.cli.output import echo
from sampletables.cli.parameters import TIME, cluster_options, force_option, input_argument, output_option
from sampletables.cli.saving import converted, refuse_cluster, save, usage_errors, write_all
from sampletables.formats import format_of
from sampletables.mp4.edits.portable import notes_on_fragmenting


@click.command()
@input_argument
@output_option
@click.option(
    "--fragment", type=TIME, metavar="SECONDS", help="Write fragments of about this length, with a sidx."
)
@click.option(
    "--interleave", type=TIME, metavar="SECONDS", help="Interleave the tracks in chunks of this length."
)
@click.option("--keep", type=int, multiple=True, metavar="ID", help="Keep only this track. May be repeated.")
@click.option("--drop", type=int, multiple=True, metavar="ID", help="Leave this track out. May be repeated.")
@click.option("--co64", is_flag=True, help="Write 64-bit chunk offsets even where 32 bits would do.")
@click.option(
    "--rotate", type=int, default=0, metavar="DEGREES", help="Turn the picture clockwise by 90, 180 or 270."
)
@click.option(
    "--drop-location", is_flag=True, help="Remove GPS from the metadata, and name tracks that hold it."
)
@force_option
@cluster_options
def command(
    source: str,
    output: str,
    fragment: Fraction | None,
    interleave: Fraction | None,
    keep: tuple[int, ...],
    drop: tuple[int, ...],
    co64: bool,
    rotate: int,
    drop_location: bool,
    force: bool,
    **cluster: Any,
) -> None:
    """Rewrite a file losslessly: moov first, and unfragmented unless asked.

    WAV stays WAV. Any other file becomes MP4, or WAV if its sound is lossless and OUT is named so.

    IN may also be a folder, a pattern, a tar shard, a manifest or an index. OUT is then a folder, which gets
    each file at its own path, ending in .mp4 if it was converted. An output that is there already is kept,
    unless you pass --force.
    """
    layout: dict[str, Any] = {
        "fragment_seconds": fragment,
        "interleave_seconds": interleave,
        "force_co64": co64,
    }
    if is_corpus(source):
        options = {
            "keep": keep or None,
            "drop": drop,
            "rotate": rotate,
            "drop_location": drop_location,
            **layout,
        }
        return write_all(
            "Rewriting",
            output,
            cluster,
            lambda jobs: jobs.rewrite(source, output, overwrite=force, **options),
        )
    media = st.open(source)
    refuse_cluster(source, cluster)
    with usage_errors():
        format = format_of(media)
        if format.select_tracks is None:
            kind = format.name.upper()
            if format.write and (fragment or interleave or keep or drop or co64):
                raise ValueError(f"{media.name}: a {kind} file has no tracks, chunks or fragments to arrange")
            if rotate or drop_location:
                raise ValueError(f"{media.name}: --rotate and --drop-location do not apply to a {kind} file")
            return save(media, output, force)
        media = format.select_tracks(media, keep=keep or None, drop=drop)
        media = converted(media, output)
        if media.format == "wav":
            if fragment or interleave or co64 or rotate:
                raise ValueError(
                    f"{output}: a WAV file has no picture, and no chunks or fragments to arrange"
                )
            return save(media, output, force)
        media = st.mp4.rotate(media, rotate) if rotate else media
        media = st.mp4.drop_location(media) if drop_location else media
    save(media, output, force, **layout)
    for note in notes_on_fragmenting(media) if fragment else []:
        echo(note)
