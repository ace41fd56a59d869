"""`sampletables plot`: a picture of one track's table."""

import importlib.util

import click

import sampletables as st
from sampletables.atomic import atomic_output
from sampletables.cli.parameters import force_option, track_option
from sampletables.cli.suffixes import output_in


@click.command()
@click.argument("path", metavar="FILE")
@track_option
@click.option(
    "-o", "--output", required=True, metavar="OUT", callback=output_in("png"), help="The PNG to write."
)
@force_option
def command(path: str, track: int | None, output: str, force: bool) -> None:
    """Draw a PNG of sample sizes, keyframes, durations and the edit list. The default track is the video."""
    if importlib.util.find_spec("matplotlib") is None:
        raise click.ClickException("plot needs matplotlib: install sampletables with its plot extra")
    from sampletables.cli.track_figure import draw_track

    media = st.open(path)
    chosen = media.track(track) if track is not None else media.video or media.choose("audio")
    with atomic_output(output, overwrite=force) as file:
        draw_track(chosen).savefig(file, format="png", dpi=110)
