"""`sampletables split`: cut a file into pieces, by length or by chapter."""

import math
import os
import re
from fractions import Fraction

import click

import sampletables as st
from sampletables.cli.cuts import Range, cut, portable_option
from sampletables.cli.output import echo
from sampletables.cli.parameters import TIME, input_argument, refuse_dash
from sampletables.cli.saving import converted, refuse_existing, store, usage_errors
from sampletables.formats import format_of
from sampletables.mp4.edits.trim import keyframe_range

_MOST_PIECES = 10_000
# With its number and suffix, a name of such parts stays within 255 bytes.
_MOST_NAME_BYTES = 110
_UNFIT_FOR_NAMES = re.compile(r"[^\w ,.()'-]+")


@click.command()
@input_argument
@click.option("--length", type=TIME, help="The length of each piece, in seconds or HH:MM:SS.mmm.")
@click.option("--chapters", is_flag=True, help="Cut at each chapter, or a WAV's cue points. The default.")
@click.option("--keyframes", is_flag=True, help="Move each cut back to a keyframe.")
@portable_option
@click.option(
    "-o", "--output", required=True, metavar="DIR", callback=refuse_dash, help="The pieces' folder."
)
@click.option("--force", is_flag=True, help="Replace pieces that exist.")
def command(
    source: str,
    length: Fraction | None,
    chapters: bool,
    keyframes: bool,
    portable: bool,
    output: str,
    force: bool,
) -> None:
    """Cut a file into numbered pieces that together hold all of it, with no re-encoding.

    WAV stays WAV. Any other file becomes MP4.
    """
    if chapters and length is not None:
        raise click.UsageError("give either --length or --chapters")
    media = st.open(source)
    stem, suffix = os.path.splitext(os.path.basename(media.name))
    if suffix.lower() not in format_of(media).suffixes or media.format not in ("mp4", "wav"):
        suffix = ".wav" if media.format == "wav" else ".mp4" if media.video else ".m4a"
    media = converted(media, stem + suffix)
    with usage_errors():
        titles = _by_chapter(media) if length is None else _by_length(media, length)
        if keyframes and media.video and media.video.num_frames:
            titles = _at_keyframes(media.video, titles)
    starts, digits = sorted(titles), max(len(str(len(titles))), 2)
    names = (
        "-".join(filter(None, (_fit(stem), f"{number:0{digits}}", _fit(titles[at]))))
        for number, at in enumerate(starts, 1)
    )
    paths = [os.path.join(output, name + suffix) for name in names]
    for path in paths:
        refuse_existing(path, force)
    os.makedirs(output, exist_ok=True)
    said: set[str] = set()
    for path, start, end in zip(paths, starts, [*starts[1:], None], strict=True):
        with usage_errors():
            piece = cut(format_of(media), media, Range(start, end), keyframes=keyframes, portable=portable)
        store(piece, path, force)
        echo(f"{path}: {float(start):.3f} s to {float(end or media.duration):.3f} s")
        for note in piece.notes:
            if note not in said:
                echo(f"  {note}")
        said.update(note for note in piece.notes if "re-encoded" not in note)


def _by_length(media: st.Media, length: Fraction) -> dict[Fraction, str]:
    if length <= 0:
        raise ValueError(f"--length must be above 0, not {float(length):g}")
    if (count := math.ceil(media.duration / length)) > _MOST_PIECES:
        raise ValueError(f"{media.name}: that would make {count:,} pieces, and {_MOST_PIECES:,} is the most")
    starts = [number * length for number in range(max(count, 1))]
    # Sound often outlasts the last frame's start by a little, which is no piece of its own.
    is_short = count > 1 and media.duration - starts[-1] < min(length, Fraction(1))
    if is_short and media.video and not media.video.frames.starting_in(starts[-1], media.duration):
        starts.pop()
    return dict.fromkeys(starts, "")


def _by_chapter(media: st.Media) -> dict[Fraction, str]:
    listed = format_of(media).chapters
    titles = {at: title for at, title in (listed(media) if listed else []) if at < media.duration}
    if not titles:
        raise ValueError(f"{media.name}: it has no chapters or cue points that we read; give --length")
    if len(titles) > _MOST_PIECES:
        raise ValueError(f"{media.name}: it has more than {_MOST_PIECES:,} chapters")
    return {Fraction(0): ""} | titles


def _at_keyframes(video: st.Track, titles: dict[Fraction, str]) -> dict[Fraction, str]:
    """Two cuts that move to one keyframe become one."""
    moved: dict[Fraction, str] = {}
    for at in sorted(titles):
        keyframe = keyframe_range(video, at, at)[0]
        moved.setdefault(keyframe if at and keyframe > video.start else Fraction(0), titles[at])
    return moved


def _fit(text: str) -> str:
    """A title as part of a file's name. It can neither leave the folder nor hide the file."""
    plain = _UNFIT_FOR_NAMES.sub("_", text).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
    return plain.strip(" ._-")
