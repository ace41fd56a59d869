"""A track: a sample table, the bytes that it points at, and what its edit list presents of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

from sampletables.bitstream import pictures, syntax_for
from sampletables.codecs import CODECS
from sampletables.description import Color, Description, Orientation
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.frames import PresentedFrames
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.packet_layout import PacketLayout, lay_out_packets, packets_of
from sampletables.preroll import preroll_start
from sampletables.source import Source
from sampletables.table import SampleTable
from sampletables.timeline import ZERO, Edit, EditSegment, place_edits, scale, to_units
from sampletables.values import lazy

_UPRIGHT = Orientation()
# TrueHD gives nothing before a sync sample, and has one in every 128 packets.
_PACKETS_TO_PROBE = 160


def _only_packets_tell(entry: Description) -> bool:
    """Whether an MP4 entry has no configuration that we read. Its own rate and channels are often made up."""
    if not entry.fourcc or entry.is_pcm:
        return False
    return entry.codec not in CODECS or (entry.codec in ("aac", "ac3") and not entry.block_samples)


class Span(NamedTuple):
    """Presented audio samples `first` to `first + count` are the stored ones from `stored` on."""

    first: int
    count: int  # type: ignore[assignment]
    stored: int


class _OtherKind(UnsupportedError, AttributeError):
    """Asking a track for what its kind lacks. It is an AttributeError so that `hasattr` works."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Track:
    """One stream of a file. Its counts and times are of what a player presents, with the edit list applied.

    Asking for what only another kind has, such as `num_frames` of audio, raises an `UnsupportedError` that
    is also an `AttributeError`.

    Attributes:
        id: The track's number in its file.
        kind: "video", "audio", "subtitle" or "data".
        timescale: The ticks per second of its table and edits.
        table: Every stored sample, presented or not.
        edits: The edit list, which may be empty.
        enabled: Whether the file marks the track as one to play.
        orientation: How its pictures are turned or mirrored for display.
    """

    id: int
    kind: str
    timescale: int
    table: SampleTable
    source: Source
    edits: Sequence[Edit] = ()
    #: What `iTunSMPB` or `fact` says is presented. It counts only where there is no edit list.
    implied_edit: Edit | None = None
    enabled: bool = True
    orientation: Orientation = _UPRIGHT
    limits: Limits = DEFAULT_LIMITS
    #: What the container's writer needs to store the track again.
    container: Any = field(default=None)

    def __post_init__(self) -> None:
        if not 0 < self.timescale < 2**32:
            raise MalformedError(f"{self.place}: the timescale is {self.timescale}")

    def __repr__(self) -> str:
        return f"<Track {self.id}: {self.kind}, {self.codec}, {len(self.table)} samples>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def place(self) -> str:
        """How an error about this track begins."""
        return f"{self.source.name}: track {self.id}"

    @lazy
    def description(self) -> Description:
        """The first sample's description."""
        used = self.table.rows.descriptions
        entries = self.table.entries or (Description(codec="none"),)
        return entries[used[0] if len(used) else 0]

    @property
    def codec(self) -> str:
        """FFmpeg's name for the codec, or the container's code for one that we do not know."""
        return self.description.codec

    @property
    def encrypted(self) -> bool:
        """Whether any sample is encrypted. Such a track is counted, but not decoded or rewritten."""
        return any(entry.encrypted for entry in self.table.entries)

    @lazy
    def num_available(self) -> int:
        """The stored samples before the first that is missing from a truncated file."""
        return self.table.count_within(self.source.size)

    @property
    def effective_edits(self) -> Sequence[Edit]:
        return self.edits or ((self.implied_edit,) if self.implied_edit else ())

    @lazy
    def segments(self) -> list[EditSegment]:
        """The stretches of the table that are presented, and when."""
        if self.kind != "video":
            end_ticks = self.table.dts_of(self.num_available)
            return place_edits(self.effective_edits, self.timescale, self.table.start_dts, end_ticks)
        frames = self.frames
        starts = [frames.time_of(shot.first) for shot in frames.shots]
        return [
            EditSegment(at, int(self.table.pts[frames.samples[shot.first]]), frames.end_of(shot) - at)
            for at, shot in zip(starts, frames.shots, strict=True)
        ]

    @lazy
    def start(self) -> Fraction:
        """The first presented instant, in seconds."""
        if self.kind == "video":
            return self.frames.start
        return self.segments[0].at if self.segments else ZERO

    @lazy
    def duration(self) -> Fraction:
        """The presented length in seconds, without a leading gap."""
        if self.kind == "video":
            return self.frames.end - self.start
        return self.segments[-1].end - self.start if self.segments else ZERO

    def _require(self, kind: str, asked: str) -> None:
        if self.kind != kind:
            raise _OtherKind(f"{self.place} is {self.kind}, and only {kind} has {asked}")

    @lazy
    def frames(self) -> PresentedFrames:
        """Which sample each presented frame is, and when it is shown.

        It has the arrays `samples` and `seconds`, and the methods `time_of(index)`, `index_at(seconds)`
        and `starting_in(start, stop)`.
        """
        self._require("video", "frames")
        decodable = pictures.decodable_samples(self.table, self.source, self.num_available)
        break_ties = partial(pictures.break_ties, self.table, self.source)
        return PresentedFrames(
            self.table, self.timescale, self.edits, decodable, break_ties, self.limits, self.place
        )

    @property
    def num_frames(self) -> int:
        """The number of presented frames, which is the number that a decoder returns."""
        return len(self.frames)

    @property
    def frame_rate(self) -> Fraction:
        """Frames per second, averaged over the presented frames."""
        return self.num_frames / self.duration if self.duration else ZERO

    @property
    def width(self) -> int:
        """The displayed width in pixels: after rotation, but with no regard to the pixel aspect."""
        self._require("video", "a size")
        return self.description.height if self.orientation.transpose else self.description.width

    @property
    def height(self) -> int:
        """The displayed height in pixels, after rotation."""
        self._require("video", "a size")
        return self.description.width if self.orientation.transpose else self.description.height

    @property
    def pixel_aspect(self) -> Fraction:
        """A stored pixel's width over its height. Reported, not applied."""
        self._require("video", "a pixel aspect")
        return self.description.pixel_aspect or syntax_for(self.description).pixel_aspect or Fraction(1)

    @property
    def color(self) -> Color:
        """The stream's colour tags, or else the container's."""
        self._require("video", "colour")
        return (syntax_for(self.description).color or Color()).completed_by(self.description.color)

    @property
    def hdr_transfer(self) -> str | None:
        """The HDR transfer function, "pq" or "hlg", or None. Frames are not tone-mapped."""
        return {16: "pq", 18: "hlg"}.get(self.color.transfer)

    @lazy
    def sound(self) -> Description:
        """The description of what the decoder puts out."""
        self._require("audio", "a sample rate, channels and audio samples")
        description = self.description
        if _only_packets_tell(description):
            from sampletables.ffmpeg.decoders import probe_sound

            rows = self.table.cut_rows(0, min(self.num_available, _PACKETS_TO_PROBE))
            with self.source.open() as reader:
                description = probe_sound(description, packets_of(rows, reader, per_read=4))
        elif description.needs_probe and self.num_available and not description.encrypted:
            from sampletables.ffmpeg.decoders import probe_aac

            start, stop = self.table.byte_range(0)
            description = probe_aac(description, self.source.read(start, stop - start))
        return description

    @property
    def sample_rate(self) -> int:
        """The audio samples per second that the decoder puts out."""
        return self.sound.sample_rate

    @property
    def num_channels(self) -> int:
        """The channels that the decoder puts out."""
        return self.sound.num_channels

    @lazy
    def spans(self) -> list[Span]:
        """The presented audio that is stored; between spans there is silence."""
        rate, table = self.sample_rate, self.table
        if not self.edits and self.implied_edit is None:
            count = scale(table.dts_of(self.num_available) - table.start_dts, rate, self.timescale)
            return [Span(0, count, 0)] if count else []
        spans = []
        for segment in self.segments:
            # Rounding the ends, not the lengths, keeps many edits from drifting.
            first, stop = to_units(segment.at - self.start, rate), to_units(segment.end - self.start, rate)
            spans.append(
                Span(first, stop - first, scale(segment.start_ticks - table.start_dts, rate, self.timescale))
            )
        return spans

    @property
    def num_samples(self) -> int:
        """The presented audio samples in each channel, which is the number that a decoder returns."""
        spans = self.spans
        return spans[-1].first + spans[-1].count if spans else 0

    @lazy
    def packet_layout(self) -> PacketLayout:
        """Where each packet's sound lies among the stored audio samples."""
        return lay_out_packets(
            self.table, self.source, self.num_available, self.timescale, self.sound, self.place
        )

    def preroll_start(self, sample: int, floor: int = 0) -> int:
        """The first audio packet to decode for `sample` to come out right, but none before `floor`."""
        return preroll_start(self.table, self.timescale, self.sound, sample, floor)

    @lazy
    def memo(self) -> dict[str, Any]:
        """What decoders have learnt from the packets, kept for the next decoder of this track."""
        return {}
