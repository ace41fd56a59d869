"""Indexing one part of a listing. A `Part` and its result can be sent to another process."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sampletables.errors import LimitError, MediaError, raise_if_outage
from sampletables.formats import format_of
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.opening import open as open_media
from sampletables.pipeline.corpus.catalog import Rejected
from sampletables.pipeline.corpus.cuts import Seconds, cut, frame_edges
from sampletables.pipeline.corpus.describing import Row, describe_features, describe_media
from sampletables.pipeline.corpus.feature_files import FEATURE_SUFFIXES
from sampletables.pipeline.corpus.finding import suffix_of
from sampletables.pipeline.corpus.pools import map_locations
from sampletables.pipeline.corpus.request import Request, locate
from sampletables.pipeline.corpus.schema import BLANK_ITEM, ITEM_SCHEMA
from sampletables.pipeline.corpus.stamp import Stamp, is_untouched, take_stamp
from sampletables.pipeline.corpus.text import storable
from sampletables.stores.locations import Access
from sampletables.stores.resolve import Stored, source_at


@dataclass(frozen=True)
class Part:
    """Some files, or one tar shard.

    An earlier index has the rows `known`, by position in `requests`, and set `known_bad` aside.
    """

    root: str
    requests: list[Request]
    frame_period: float
    limits: Limits
    features_only: bool = False
    access: Mapping[str, Access] = field(default_factory=dict)
    unwritten: Mapping[str, Media] = field(default_factory=dict)
    known: Mapping[int, Row] = field(default_factory=dict)
    known_bad: Mapping[str, tuple[Stamp, str]] = field(default_factory=dict)

    def locate(self, path: str) -> str:
        return locate(self.root, path, self.access)


@dataclass(frozen=True)
class Probed:
    """`items` has a row for each request at the positions `kept`.

    Only the members of a shard have their keys yet, and further columns from their label files.
    """

    items: pa.Table
    kept: list[int]
    rejected: list[Rejected]
    bad_stamps: dict[str, tuple[int, int]]


def probe_files(part: Part) -> Probed:
    by_file = defaultdict(list)
    for position, request in enumerate(part.requests):
        by_file[part.locate(request.path)].append(position)
    prober = _Prober(part)
    map_locations(lambda location: prober.add_file(location, by_file[location]), list(by_file))
    prober.cut_segments()
    kept = sorted(prober.rows)
    items = pa.Table.from_pylist([prober.rows[position] for position in kept], ITEM_SCHEMA)
    rejected = [entry for _, entry in sorted(prober.rejected.items())]
    return Probed(items, kept, rejected, dict(sorted(prober.bad_stamps.items())))


def describe_file(source: Stored, path: str, part: Part) -> tuple[Row, Media | None]:
    """The row of a whole file, without its stamp."""
    if part.features_only or suffix_of(path) in FEATURE_SUFFIXES:
        return {**BLANK_ITEM, **describe_features(source, part.frame_period), "path": path}, None
    media = open_media(source, limits=part.limits)
    row = describe_media(media, plain_pcm=format_of(media).plain_pcm)
    return {**BLANK_ITEM, **row, "path": path}, media


def rejection(path: str, location: str, error: Exception) -> Rejected:
    """Why a file is set aside. An outage is no such reason: it would change the corpus without a word."""
    raise_if_outage(error)
    if isinstance(error, UnicodeEncodeError):
        by_locale = sys.getfilesystemencoding() != "utf-8"
        cause = (
            "is not in the locale's encoding; set PYTHONUTF8=1" if by_locale else "is not UTF-8; rename it"
        )
        return Rejected(storable(path), f"its name {cause}")
    return Rejected(path, getattr(error, "strerror", None) or str(error).removeprefix(f"{location}: "))


class _Prober:
    """Gathers a row, or a reason, for each position in a part."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self.rows: dict[int, Row] = {}
        self.rejected: dict[int, Rejected] = {}
        self.bad_stamps: dict[str, tuple[int, int]] = {}
        # The whole file's row for each request of a segment, and the frame times that cutting may need.
        self._uncut: dict[int, Row] = {}
        self._frame_edges: dict[str, Seconds] = {}

    def add_file(self, location: str, positions: list[int]) -> None:
        part, path, stamp = self._part, self._part.requests[positions[0]].path, None
        try:
            path.encode()
            if self._reuse(location, positions):
                return
            if (bad := part.known_bad.get(path)) and is_untouched(location, bad[0]):
                stamp = bad[0]
                raise MediaError(bad[1])
            if (media := part.unwritten.get(path)) is not None:
                whole = {**BLANK_ITEM, **describe_media(media), "path": path}
            else:
                stamp = take_stamp(source := source_at(location))
                whole, media = describe_file(source, path, part)
                whole |= stamp._asdict()
        except (MediaError, OSError, ValueError) as error:
            self.rejected[positions[0]] = rejection(path, location, error)
            if stamp and isinstance(error, MediaError) and not isinstance(error, LimitError):
                self.bad_stamps[path] = stamp.size_bytes, stamp.mtime_ns
            return
        for position in positions:
            is_whole = _span(part.requests[position], whole) == (None, None)
            (self.rows if is_whole else self._uncut)[position] = whole
        if media is not None and media.video is not None and not whole["constant_rate"]:
            self._frame_edges[path] = frame_edges(media.video)

    def _reuse(self, location: str, positions: list[int]) -> bool:
        known = self._part.known
        if not all(position in known for position in positions):
            return False
        if untouched := is_untouched(location, Stamp(*(known[positions[0]][name] for name in Stamp._fields))):
            self.rows |= {position: known[position] for position in positions}
        return untouched

    def cut_segments(self) -> None:
        if not self._uncut:
            return
        spans = [_span(self._part.requests[position], whole) for position, whole in self._uncut.items()]
        starts = np.array([-np.inf if start is None else start for start, _ in spans])
        ends = np.array([np.inf if end is None else end for _, end in spans])
        wholes = pa.Table.from_pylist(list(self._uncut.values()), ITEM_SCHEMA)
        rows = cut(wholes, starts, ends, self._frame_edges.__getitem__).to_pylist()
        for (position, whole), row, (start, end) in zip(self._uncut.items(), rows, spans, strict=True):
            request = self._part.requests[position]
            if reason := _why_unusable(request, row, whole):
                self.rejected[position] = Rejected(request.path, reason)
            else:
                self.rows[position] = row | {"start": start, "end": end}


def _why_unusable(request: Request, segment: Row, whole: Row) -> str | None:
    if request.features and request.features.stop > whole["num_features"]:
        return f"has {whole['num_features']} frames, but frame {request.features.stop - 1} is listed"
    if not segment["num_frames"] + segment["num_samples"] + segment["num_features"]:
        end = "its end" if request.end is None else f"{request.end:g} s"
        return f"holds nothing from {request.start or 0:g} s to {end}; it lasts {whole['duration']:g} s"
    return None


def _span(request: Request, whole: Row) -> tuple[float | None, float | None]:
    if request.features is None:
        return request.start, request.end
    return request.features.start * whole["feature_period"], request.features.stop * whole["feature_period"]
