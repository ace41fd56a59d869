"""Indexing one shard of a listing. `probe_shard` and its values can be sent to another process."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from sampletables.errors import LimitError, MediaError, UnsupportedError, printable
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.opening import open as open_media
from sampletables.pipeline.corpus.catalog import Rejected
from sampletables.pipeline.corpus.cutting import SLACK_SECONDS, Seconds, cut, frame_edges
from sampletables.pipeline.corpus.finding import suffix_of
from sampletables.pipeline.corpus.request import Request, is_url, locate
from sampletables.pipeline.corpus.schema import BLANK_ITEM, ITEM_SCHEMA
from sampletables.pipeline.corpus.stamp import Stamp, is_untouched, take_stamp
from sampletables.pipeline.features.files import FEATURE_SUFFIXES, read_feature_header
from sampletables.stores.resolve import source_at
from sampletables.track import Track

Row = dict[str, Any]

_LINEAR_PCM = re.compile(r"pcm_[suf](8|16|24|32|64)([lb]e)?")


@dataclass(frozen=True)
class Shard:
    """An earlier index has the rows `known`, by position in `requests`, and set `known_bad` aside."""

    root: str
    requests: list[Request]
    frame_period: float
    limits: Limits
    features_only: bool = False
    unwritten: Mapping[str, Media] = field(default_factory=dict)
    known: Mapping[int, Row] = field(default_factory=dict)
    known_bad: Mapping[str, tuple[Stamp, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Probed:
    """`items` has a row, still without its key, for each request at the positions `kept`."""

    items: pa.Table
    kept: list[int]
    rejected: list[Rejected]
    bad_stamps: dict[str, tuple[int, int]]


def probe_shard(shard: Shard) -> Probed:
    by_file = defaultdict(list)
    for position, request in enumerate(shard.requests):
        by_file[request.path].append(position)
    prober = _Prober(shard)
    for path, positions in by_file.items():
        prober.add_file(path, positions)
    prober.cut_segments()
    kept = sorted(prober.rows)
    items = pa.Table.from_pylist([prober.rows[position] for position in kept], ITEM_SCHEMA)
    rejected = [entry for _, entry in sorted(prober.rejected.items())]
    return Probed(items, kept, rejected, prober.bad_stamps)


class _Prober:
    """Gathers a row, or a reason, for each position in a shard."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self.rows: dict[int, Row] = {}
        self.rejected: dict[int, Rejected] = {}
        self.bad_stamps: dict[str, tuple[int, int]] = {}
        # The whole file's row for each request of a segment, and the frame times that cutting may need.
        self._uncut: dict[int, Row] = {}
        self._frame_edges: dict[str, Seconds] = {}

    def add_file(self, path: str, positions: list[int]) -> None:
        shard, location, stamp = self._shard, locate(self._shard.root, path), None
        try:
            path.encode()
            if self._reuse(location, positions):
                return
            if (bad := shard.known_bad.get(path)) and is_untouched(location, bad[0]):
                stamp = bad[0]
                raise MediaError(bad[1])
            stamp = Stamp(0, 0, 0) if path in shard.unwritten else take_stamp(source_at(location))
            whole = {**BLANK_ITEM, **self._describe(path, location), **stamp._asdict(), "path": path}
        except UnicodeEncodeError:
            self.rejected[positions[0]] = Rejected(printable(path), "its name is not UTF-8; rename it")
        except (OSError, ValueError) as error:
            self.rejected[positions[0]] = Rejected(path, getattr(error, "strerror", None) or str(error))
        except MediaError as error:
            self.rejected[positions[0]] = Rejected(path, str(error).removeprefix(f"{location}: "))
            if stamp and not isinstance(error, LimitError):
                self.bad_stamps[path] = stamp.size_bytes, stamp.mtime_ns
        else:
            for position in positions:
                is_whole = _span(shard.requests[position], whole) == (None, None)
                (self.rows if is_whole else self._uncut)[position] = whole

    def _reuse(self, location: str, positions: list[int]) -> bool:
        known = self._shard.known
        if not all(position in known for position in positions):
            return False
        if untouched := is_untouched(location, Stamp(*(known[positions[0]][name] for name in Stamp._fields))):
            self.rows |= {position: known[position] for position in positions}
        return untouched

    def _describe(self, path: str, location: str) -> Row:
        if self._shard.features_only or suffix_of(path) in FEATURE_SUFFIXES:
            return _describe_features(location, self._shard.frame_period)
        media = self._shard.unwritten.get(path) or open_media(location, limits=self._shard.limits)
        row = _describe_media(media, in_place=not is_url(location))
        if media.video is not None and not row["constant_rate"]:
            self._frame_edges[path] = frame_edges(media.video)
        return row

    def cut_segments(self) -> None:
        if not self._uncut:
            return
        spans = [_span(self._shard.requests[position], whole) for position, whole in self._uncut.items()]
        starts = np.array([-np.inf if start is None else start for start, _ in spans])
        ends = np.array([np.inf if end is None else end for _, end in spans])
        wholes = pa.Table.from_pylist(list(self._uncut.values()), ITEM_SCHEMA)
        rows = cut(wholes, starts, ends, self._frame_edges.__getitem__).to_pylist()
        for (position, whole), row, (start, end) in zip(self._uncut.items(), rows, spans, strict=True):
            request = self._shard.requests[position]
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


def _describe_features(location: str, default_period: float) -> Row:
    with open(location, "rb") as file:
        header = read_feature_header(file, location)
    period = header.period_seconds or default_period
    return {
        "duration": header.frames * period,
        "num_features": header.frames,
        "feature_size": header.size,
        "feature_period": period,
    }


def _describe_media(media: Media, *, in_place: bool) -> Row:
    video, audio = media.video, media.audio
    tracks = [track for track in (video, audio) if track is not None]
    if not tracks:
        raise UnsupportedError("has no video or audio track")
    begin = min(track.start for track in tracks)
    row: Row = {"duration": float(max(track.start + track.duration for track in tracks) - begin)}
    if video is not None:
        row |= _describe_video(video)
    if audio is not None:
        row |= {
            "num_samples": audio.num_samples,
            "sample_rate": audio.sample_rate,
            "num_channels": audio.num_channels,
            "audio_codec": audio.codec,
            "audio_start": float(audio.start),
        }
        if in_place and media.format == "wav":
            row["pcm_offset"] = _pcm_offset(audio)
    return row


def _describe_video(video: Track) -> Row:
    edges = frame_edges(video)
    count, span = len(edges) - 1, edges[-1] - edges[0]
    rate = float(video.frame_rate or 0) if count and span > 0 else 0.0
    steady = rate > 0 and np.abs(edges - edges[0] - np.arange(count + 1) / rate).max() < SLACK_SECONDS
    return {
        "num_frames": count,
        "width": video.width,
        "height": video.height,
        "frame_rate": rate if steady or not rate else count / span,
        "constant_rate": bool(steady),
        "video_codec": video.codec,
        "video_start": edges[0],
    }


def _pcm_offset(audio: Track) -> int:
    """Where the samples start if they are linear PCM, packed end to end; otherwise 0."""
    rows, linear = audio.table.rows, _LINEAR_PCM.fullmatch(audio.codec)
    packed = linear and len(rows.sizes) == 1 and rows.sizes[0] == int(linear[1]) // 8 * audio.num_channels
    return int(rows.offsets[0]) if packed else 0
