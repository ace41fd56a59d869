"""`sampletables retime`: change when a track's samples are shown."""

from fractions import Fraction

import click

import sampletables as st
from sampletables.cli.parameters import TIME, force_option, input_argument, output_option, track_option
from sampletables.cli.saving import save, usage_errors
from sampletables.cli.timestamps import read_timestamps
from sampletables.formats import format_of


def _rate(ctx: click.Context, param: click.Parameter, value: str | None) -> Fraction | None:
    try:
        return None if value is None else Fraction(value.replace(",", ".").replace(":", "/").replace(" ", ""))
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{value!r} is not a rate; write 25, 12.5 or 30000/1001") from None


@click.command()
@input_argument
@click.option(
    "--fps", callback=_rate, metavar="RATE", help="A constant frame rate, such as 25 or 30000/1001."
)
@click.option("--timestamps", metavar="FILE", help="A text file with each frame's start, one to a line.")
@click.option("--timescale", type=int, metavar="TICKS", help="Ticks per second.")
@click.option("--offset", type=TIME, help="Delay the track by this much; a negative offset advances it.")
@track_option
@output_option
@force_option
def command(
    source: str,
    fps: Fraction | None,
    timestamps: str | None,
    timescale: int | None,
    offset: Fraction | None,
    track: int | None,
    output: str,
    force: bool,
) -> None:
    """Retime one track: the video, unless --track names another. The others stay as they are."""
    if fps is None and timestamps is None and timescale is None and offset is None:
        raise click.UsageError("give --fps, --timestamps, --timescale or --offset")
    media = st.open(source)
    retime = format_of(media).require("retime", media.name)
    times = None if timestamps is None else read_timestamps(timestamps)
    with usage_errors():
        media = retime(media, fps=fps, timestamps=times, timescale=timescale, offset=offset, track=track)
    save(media, output, force)
