"""`sampletables trim`: keep or remove ranges of time."""

from collections.abc import Sequence
from fractions import Fraction

import click

import sampletables as st
from sampletables.cli.cuts import RANGE, Range, cut, join, portable_option
from sampletables.cli.parameters import TIME, force_option, input_argument, output_option
from sampletables.cli.saving import format_for, refuse_existing, save, usage_errors
from sampletables.mp4.edits.portable import on_whole_frames


@click.command()
@input_argument
@click.option("--start", type=TIME, multiple=True, help="Seconds or HH:MM:SS.mmm. Default: the beginning.")
@click.option("--end", type=TIME, multiple=True, help="The same, not included. Default: the end.")
@click.option(
    "--keep", type=RANGE, multiple=True, help="Keep this range, such as 1:30-1:45. May be repeated."
)
@click.option("--remove", type=RANGE, multiple=True, help="Cut this range out. May be repeated.")
@click.option("--keyframes", is_flag=True, help="Widen each range until no frame is hidden, and print it.")
@portable_option
@output_option
@force_option
def command(
    source: str,
    start: Sequence[Fraction],
    end: Sequence[Fraction],
    keep: Sequence[Range],
    remove: Sequence[Range],
    keyframes: bool,
    portable: bool,
    output: str,
    force: bool,
) -> None:
    """Cut every track, exactly to the frame and the audio sample, with no re-encoding.

    The ranges to keep are joined in the order given. WAV stays WAV. Any other file becomes MP4, or WAV if
    its sound is lossless and OUT is named so.
    """
    if keep and (start or end):
        raise click.UsageError("give either --keep, or --start and --end")
    for flag, times in (("--start", start), ("--end", end)):
        if len(times) > 1:
            click.echo(
                f"warning: only the last {flag} counts; for several ranges, repeat --keep A-B", err=True
            )
    media = st.open(source)
    format = format_for(media, output)
    refuse_existing(output, force)
    with usage_errors():
        pieces = list(keep) or [Range(start[-1] if start else Fraction(0), end[-1] if end else None)]
        for unwanted in remove:
            pieces = _without(pieces, unwanted, media)
        if len(pieces) == 1:
            result = cut(format, media, pieces[0], keyframes=keyframes, portable=portable)
        else:
            if portable and media.video and not keyframes:  # The last frame of each part then has its sound.
                pieces = [Range(*on_whole_frames(media, at, stop or media.duration)) for at, stop in pieces]
            parts = [cut(format, media, piece, keyframes=keyframes, portable=False) for piece in pieces]
            result = join(format, parts, portable=portable)
    save(result, output, force)


def _without(pieces: list[Range], unwanted: Range, media: st.Media) -> list[Range]:
    length = media.duration
    if unwanted.start >= length:
        raise ValueError(
            f"{media.name}: there is nothing to remove at {float(unwanted.start):g} s; "
            f"the file lasts {float(length):g} s"
        )
    left = []
    for start, end in pieces:
        if start >= length:
            left.append(Range(start, end))  # Trimming refuses it, with the reason.
        end = length if end is None else min(end, length)
        after = end if unwanted.end is None else max(start, unwanted.end)
        left += [Range(a, b) for a, b in ((start, min(end, unwanted.start)), (after, end)) if a < b]
    if not left:
        raise ValueError(f"{media.name}: nothing would be left")
    return left
