"""The row of a whole file, from its header."""

import re
from typing import Any

import numpy as np

from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.pipeline.corpus.cuts import SLACK_SECONDS, frame_edges
from sampletables.pipeline.corpus.feature_files import read_feature_header
from sampletables.source import Source
from sampletables.stores.resolve import file_over
from sampletables.track import Track

Row = dict[str, Any]

_LINEAR_PCM = re.compile(r"pcm_[suf](8|16|24|32|64)([lb]e)?")


def describe_features(source: Source, default_period: float) -> Row:
    with file_over(source) as file:
        header = read_feature_header(file, source.name)
    period = header.period_seconds or default_period
    return {
        "duration": header.frames * period,
        "num_features": header.frames,
        "feature_size": header.size,
        "feature_period": period,
    }


def describe_media(media: Media, *, plain_pcm: bool = False) -> Row:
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
        if plain_pcm:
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
