"""The streams that `stream` and `preview` read when all they are told is the corpus."""

import re
from collections.abc import Callable
from typing import Any

import click
import pyarrow as pa

from sampletables.pipeline import Audio, Corpus, Features, Label, Video
from sampletables.pipeline.streams.binding import Stream

_COMMON_RATE = 16_000
# Audio that follows no video is cut to a window, so that a corpus of long recordings still fits in memory.
_WINDOW_SECONDS = 30


def _parse_size(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,3})(?:[xX]([1-9][0-9]{0,3}))?", text)):
        raise click.BadParameter("give one side, such as 224, or HEIGHTxWIDTH")
    return int(match[1]), int(match[2] or match[1])


def stream_options(*, frames: int, size: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds the options that `default_streams` takes, and --seed."""
    positive = click.IntRange(1)
    options = [
        click.option("--frames", type=positive, default=frames, show_default=True, help="Frames in a clip."),
        click.option(
            "--stride", type=positive, help="Take every Nth frame. Default: 4, or 1 in a split corpus."
        ),
        click.option(
            "--size", default=str(size), callback=_parse_size, show_default=True, help="Side, or HxW."
        ),
        click.option(
            "--sample-rate", type=positive, help="Default: the corpus's, or 16000 if it has several."
        ),
        click.option(
            "--seed", type=int, default=0, show_default=True, help="Decides the order and the clips."
        ),
    ]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def default_streams(
    corpus: Corpus, *, frames: int, stride: int | None, size: tuple[int, int], sample_rate: int | None
) -> dict[str, Stream]:
    """A stream for each kind of thing that any item has. An item that lacks it gets length 0."""
    spread = corpus._catalog.columns.spread
    streams: dict[str, Stream] = {}
    if spread("width").high:
        stride = stride or (1 if corpus._catalog.is_split else 4)
        streams["video"] = Video(frames, stride=stride, size=size, missing="empty")
    if (rates := spread("sample_rate")).high:
        channels = spread("num_channels")
        unbounded = spread("width").first_zero is not None and spread("duration").high > _WINDOW_SECONDS
        streams["audio"] = Audio(
            seconds=_WINDOW_SECONDS if unbounded else None,
            sample_rate=sample_rate or (None if rates.low == rates.high else _COMMON_RATE),
            num_channels=None if channels.low == channels.high else 1,
            missing="empty",
        )
    if spread("feature_size").high:
        streams["features"] = Features(missing="empty")
    table = corpus.table
    if "label" in table.column_names and table["label"].type == pa.string() and not table["label"].null_count:
        streams["label"] = Label()
    return streams
