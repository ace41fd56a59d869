"""What a healthy file tells of a broken one: its tracks, its frame rate, and how its tracks start."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from sampletables.bitstream import syntax_for
from sampletables.bitstream.nal import NalSyntax
from sampletables.bitstream.pictures import description_runs, read_packets
from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.timeline import ZERO
from sampletables.track import Track

COMMON_RATES = (
    *map(Fraction, (1, 2, 5, 6, 8, 10, 12, 15, 20, 24, 25, 30, 48, 50, 60, 90, 100, 120, 144, 200, 240)),
    *(Fraction(1000 * rate, 1001) for rate in (15, 24, 30, 48, 60, 120, 240)),
)
_SAMPLES_READ = 100
# An edit that hides more sound, or tracks that start further apart, come from editing, not the device.
_MOST_PRIMING, _MOST_LEAD = Fraction(1, 10), Fraction(1, 2)


class Misfit(Exception):
    """The recording is not like the reference. The argument says how, to follow "since"."""


@dataclass(frozen=True)
class Reference:
    media: Media
    video: Track
    syntax: NalSyntax
    #: None if it has no sound that can be found without tables.
    audio: Track | None

    @classmethod
    def of(cls, media: Media) -> "Reference":
        video = media.video
        if media.format != "mp4":
            raise UnsupportedError(
                f"{media.name}: a reference must be MP4 or MOV, not {media.format.upper()}"
            )
        if video is None or not video.num_available or video.encrypted:
            raise UnsupportedError(f"{media.name}: a reference needs clear video, and this has none")
        syntax = syntax_for(video.description)
        if not isinstance(syntax, NalSyntax) or not syntax.length_size:
            raise UnsupportedError(f"{video.place} is {video.codec}; only H.264 and HEVC can be recovered")
        if sum(track.codec == video.codec for track in media.tracks) > 1:
            raise UnsupportedError(
                f"{media.name}: it has several tracks of {video.codec}, which could not be told apart"
            )
        audio, sounds = media.audio, [track for track in media.tracks if track.kind == "audio"]
        return cls(media, video, syntax, audio if audio and _can_be_found(audio, sounds) else None)

    @property
    def others(self) -> list[Track]:
        """The tracks that are stepped over."""
        return [track for track in self.media.tracks if track not in (self.video, self.audio)]

    def _durations(self) -> list[int]:
        """Those of whole frames. The last is often a muxer's guess."""
        table = self.video.table
        starts = np.delete(table.dts, self.video.frames.pictureless)
        return np.diff(starts).tolist() or [int(table.durations.sum())]

    @property
    def has_constant_rate(self) -> bool:
        durations = self._durations()
        return max(durations) - min(durations) <= (min(durations) > 1)

    @property
    def frame_rate(self) -> Fraction:
        """The usual one. Where the timescale had to round it, or it wavers, the nearest common one."""
        durations, timescale = self._durations(), self.video.timescale
        if len(set(durations)) == 1 or not any(durations):
            return Fraction(timescale, max(durations[0], 1))
        rate = Fraction(timescale * len(durations), sum(durations))
        typical = Fraction(timescale, max(sorted(durations)[len(durations) // 2], 1))
        if not self.has_constant_rate and typical < rate * 3 / 2:  # A few long frames are dropped ones.
            rate = typical
        common = min(COMMON_RATES, key=lambda common: abs(common - rate))
        return common if abs(common - rate) < rate / 50 else rate.limit_denominator(100)

    @property
    def priming(self) -> Fraction:
        """The seconds of sound that the device hides at the start."""
        if self.audio is None or not self.audio.segments:
            return ZERO
        hidden = Fraction(
            self.audio.segments[0].start_ticks - self.audio.table.start_dts, self.audio.timescale
        )
        return hidden if hidden <= max(_MOST_PRIMING, Fraction(2112, self.audio.sample_rate)) else ZERO

    @property
    def lead(self) -> Fraction:
        """How long after its first sound, priming aside, the device shows its first picture."""
        video, audio = self.video, self.audio
        if audio is None or not audio.segments or not video.segments:
            return ZERO
        picture = video.start - Fraction(
            video.segments[0].start_ticks - int(video.table.pts.min()), video.timescale
        )
        sound = audio.start - Fraction(audio.segments[0].start_ticks - audio.table.start_dts, audio.timescale)
        lead = picture - sound - self.priming
        return lead if abs(lead) <= _MOST_LEAD else ZERO


def first_packets(track: Track) -> Iterator[memoryview]:
    count = min(track.num_available, _SAMPLES_READ)
    with track.source.open() as reader:
        yield from read_packets(track.table, reader, *description_runs(track.table, count)[0])


def _can_be_found(audio: Track, sounds: list[Track]) -> bool:
    """Nothing marks which track a packet belongs to, so a second one of the same form rules both out."""
    if audio.encrypted or not audio.num_available:
        return False
    if audio.description.is_pcm:
        return len(sounds) == 1
    return audio.codec == "aac" and sum(track.codec == "aac" for track in sounds) == 1
