"""Checking a file: its tables against each other and the file, and on request against a full decode."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sampletables import opening
from sampletables.errors import LimitError, MediaError, Problem, UnsupportedError, raise_if_outage
from sampletables.formats import format_of
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.stores.locations import as_location
from sampletables.track import Track

_AUDIO_SAMPLES_PER_READ = 1 << 24


@dataclass(frozen=True)
class Report:
    """`skipped` says what could not be checked, such as an encrypted track. That is no finding."""

    file: str
    findings: tuple[Problem, ...] = ()
    skipped: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.findings


def verify_file(source: opening.MediaLike, *, deep: bool = False, limits: Limits = DEFAULT_LIMITS) -> Report:
    """Everything found wrong with one file. A file that cannot be opened is a finding, not an error.

    Only a fault of the store or of this machine raises, since that says nothing about the file.
    """
    if isinstance(source, str | os.PathLike):
        name = str(as_location(source))
    else:
        name = str(getattr(source, "name", "<bytes>"))
    try:
        media = opening.open_damaged(source, limits=limits)
        findings = list(media.problems)
        if check := format_of(media).check:
            findings += check(media)
        skipped: list[str] = []
        if deep:
            for track in media.tracks:
                findings += _check_content(media, track, skipped)
    except OSError as error:
        raise_if_outage(error)
        return Report(name, (Problem("unreadable", "file", error.strerror or str(error)),))
    except MediaError as error:
        raise_if_outage(error)
        code = {UnsupportedError: "unsupported", LimitError: "over-limit"}.get(type(error), "malformed")
        return Report(name, (Problem(code, "file", str(error).removeprefix(f"{name}: ")),))
    distinct: dict[tuple[str, str], Problem] = {}
    for finding in findings:  # Damage to a table can surface twice, once in each kind of check.
        distinct.setdefault((finding.place, finding.message), finding)
    return Report(media.name, tuple(distinct.values()), tuple(skipped))


def _check_content(media: Media, track: Track, skipped: list[str]) -> Iterator[Problem]:
    if track.kind not in ("video", "audio") or not track.num_available:
        return
    check = format_of(media).check_video
    findings = list(check(track)) if check and track.kind == "video" else []
    yield from findings
    if any(finding.code == "picture-order" for finding in findings):
        skipped.append(f"track {track.id} cannot be decoded until its picture order is mended")
        return
    try:
        _decode_video(track) if track.kind == "video" else _decode_audio(media, track)
    except MediaError as error:
        raise_if_outage(error)
        if isinstance(error, UnsupportedError):
            skipped.append(str(error).removeprefix(f"{track.source.name}: "))
        else:
            yield Problem("decode", f"track {track.id}", str(error).removeprefix(f"{track.place}: "))


def _decode_video(track: Track) -> None:
    """The reader raises on a picture that is missing, corrupt or out of order."""
    from sampletables.pipeline.decode.frames import FrameReader

    for _ in FrameReader(track).read(np.arange(track.num_frames)):
        pass


def _decode_audio(media: Media, track: Track) -> None:
    """The decoder raises on packets that are damaged, or longer or shorter than the table says."""
    from sampletables.pipeline.decode.audio import AudioDecoder

    decoder = AudioDecoder(media, track=track.id)
    step = _AUDIO_SAMPLES_PER_READ // decoder.num_channels
    starts, lengths, _ = track.packet_layout
    # A lying header can claim years of silence; only what is stored needs reading.
    filled = np.unique(
        np.concatenate([starts, starts + track.table.cut_rows(0, track.num_available).times_count(lengths)])
        // step
    )
    pieces = range(int(filled[-1]) + 1) if track.table.rows.counts is not None else filled.tolist()
    for first, count, stored in track.spans:
        for piece in pieces:
            low, high = max(piece * step, stored), min((piece + 1) * step, stored + count)
            if low < high:
                decoder.get_samples(first + low - stored, first + high - stored)
