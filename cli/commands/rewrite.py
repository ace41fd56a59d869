"""`sampletables rewrite`: store a file again with new tables and the same samples."""

from fractions import Fraction

import click

import sampletables as st
from sampletables.cli.parameters import TIME, force_option, input_argument, output_option
from sampletables.cli.saving import save, usage_errors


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
@force_option
def command(
    source: str,
    output: str,
    fragment: Fraction | None,
    interleave: Fraction | None,
    keep: tuple[int, ...],
    drop: tuple[int, ...],
    co64: bool,
    force: bool,
) -> None:
    """Rewrite a file losslessly: moov first, and unfragmented unless asked."""
    media = st.open(source)
    with usage_errors():
        if media.format == "wav":
            if fragment or interleave or keep or drop or co64:
                raise ValueError(f"{source}: a WAV file has no tracks, chunks or fragments to arrange")
            return save(media, output, force)
        media = st.mp4.select_tracks(media, keep=keep or None, drop=drop)
    save(media, output, force, fragment_seconds=fragment, interleave_seconds=interleave, force_co64=co64)
