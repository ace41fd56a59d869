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
from sampletables.track import Track

Row = dict[str, Any]

_LINEAR_PCM = re.compile(r"pcm_[suf](8|16|24|32|64)([lb]e)?")


@dataclass(frozen=True)
class Shard:
    """`known` and `known_bad` are what an earlier index says about the shard's files."""

    root: str
    requests: list[Request]
    frame_period: float
    limits: Limits
    features_only: bool = False
    unwritten: Mapping[str, Media] = field(default_factory=dict)
    known: pa.Table | None = None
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
    rows: dict[int, Row | None] = {}
    for path, positions in by_file.items():
        requests = [shard.requests[position] for position in positions]
        rows.update(zip(positions, prober.rows(path, requests), strict=True))
    kept = sorted(position for position, row in rows.items() if row)
    items = pa.Table.from_pylist([rows[position] for position in kept], ITEM_SCHEMA)
    return Probed(items, kept, prober.rejected, prober.bad_stamps)


class _Prober:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self.rejected: list[Rejected] = []
        self.bad_stamps: dict[str, tuple[int, int]] = {}
        self._known: dict[Request, Row] = {}
        for row in shard.known.to_pylist() if shard.known else []:
            if suffix_of(row["path"]) != ".npy" or row["feature_period"] == shard.frame_period:
                self._known[Request(row["path"], None, row["start"], row["end"])] = row
                features = range(row["first_feature"], row["first_feature"] + row["num_features"])
                self._known[Request(row["path"], features=features)] = row

    def rows(self, path: str, requests: list[Request]) -> list[Row | None]:
        """A row for each request of one file, or None where it is set aside."""
        location, stamp = locate(self._shard.root, path), None
        try:
            path.encode()
            if known := self._reuse(location, requests):
                return known
            if (bad := self._shard.known_bad.get(path)) and is_untouched(location, bad[0]):
                stamp = bad[0]
                raise MediaError(bad[1])
            stamp = Stamp(0, 0, 0) if path in self._shard.unwritten else take_stamp(location)
            whole, video = self._describe(path, location)
        except UnicodeEncodeError:
            self.rejected.append(Rejected(printable(path), "its name is not UTF-8; rename it"))
        except (OSError, ValueError) as error:
            self.rejected.append(Rejected(path, getattr(error, "strerror", None) or str(error)))
        except MediaError as error:
            self.rejected.append(Rejected(path, str(error).removeprefix(f"{location}: ")))
            self.bad_stamps.update({path: stamp[:2]} if stamp and not isinstance(error, LimitError) else {})
        else:
            return self._segments({**BLANK_ITEM, **whole, **stamp._asdict(), "path": path}, video, requests)
        return [None] * len(requests)

    def _reuse(self, location: str, requests: list[Request]) -> list[Row | None] | None:
        if not self._known:
            return None
        rows = [self._known.get(request._replace(key=None)) for request in requests]
        if rows[0] and all(rows) and is_untouched(location, Stamp(*map(rows[0].__getitem__, Stamp._fields))):
            return rows
        return None

    def _describe(self, path: str, location: str) -> tuple[Row, Track | None]:
        if self._shard.features_only or suffix_of(path) in FEATURE_SUFFIXES:
            return _describe_features(location, self._shard.frame_period), None
        media = self._shard.unwritten.get(path) or open_media(location, limits=self._shard.limits)
        return _describe_media(media, in_place=not is_url(location)), media.video

    def _segments(self, whole: Row, video: Track | None, requests: list[Request]) -> list[Row | None]:
        spans = [_span(request, whole) for request in requests]
        if all(span == (None, None) for span in spans):
            return [whole] * len(requests)
        start = np.array([-np.inf if start is None else start for start, _ in spans])
        end = np.array([np.inf if end is None else end for _, end in spans])
        edges: Seconds = frame_edges(video) if video else np.empty(0)
        table = cut(pa.Table.from_pylist([whole] * len(requests), ITEM_SCHEMA), start, end, lambda _: edges)
        return [
            self._checked({**row, "start": span[0], "end": span[1]}, request, whole)
            for row, span, request in zip(table.to_pylist(), spans, requests, strict=True)
        ]

    def _checked(self, row: Row, request: Request, whole: Row) -> Row | None:
        if request.features and request.features.stop > whole["num_features"]:
            reason = f"has {whole['num_features']} frames, but frame {request.features.stop - 1} is listed"
        elif not row["num_frames"] + row["num_samples"] + row["num_features"]:
            end = "its end" if row["end"] is None else f"{row['end']:g} s"
            reason = f"holds nothing from {row['start'] or 0:g} s to {end}; it lasts {whole['duration']:g} s"
        else:
            return row
        self.rejected.append(Rejected(request.path, reason))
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
