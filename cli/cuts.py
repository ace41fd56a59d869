"""What `trim`, `split` and `concat` share: ranges as they are typed, and calling a format's edits."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import click

from sampletables.cli.parameters import parse_time
from sampletables.formats import Format
from sampletables.media import Media

_BETWEEN = re.compile(r"(?<![eE])[-\u2013\u2014]+|\.\.|\bto\b")

portable_option = click.option(
    "--portable",
    is_flag=True,
    help="Re-encode the few pictures at each cut, so that the result needs no support for edit lists.",
)


class Range(NamedTuple):
    start: Fraction
    #: None for the end of the file.
    end: Fraction | None


class _Range(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "A-B"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Range:
        ends = [text.strip() for text in _BETWEEN.split(str(value))]
        if len(ends) != 2 or not any(ends):
            self.fail(f"{value!r} is not a range; write 10-20, 1:30-1:45, or 90- for the rest", param, ctx)
        try:
            start, end = parse_time(ends[0] or "0"), parse_time(ends[1]) if ends[1] else None
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if end is not None and end <= start:
            self.fail(f"{value!r} does not end after it starts", param, ctx)
        return Range(start, end)


RANGE = _Range()


def cut(format: Format, media: Media, piece: Range, *, keyframes: bool, portable: bool) -> Media:
    trimmed: Media = format.require("trim", media.name)(
        media, *piece, keyframes=keyframes, **_portably(format, portable)
    )
    return trimmed


def join(format: Format, parts: Sequence[Media], *, portable: bool) -> Media:
    joined: Media = format.require("join", parts[0].name)(parts, **_portably(format, portable))
    return joined


def _portably(format: Format, portable: bool) -> dict[str, bool]:
    """A format with no edit lists needs nothing done."""
    return {"portable": True} if portable and format.has_edit_lists else {}
