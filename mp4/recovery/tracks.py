"""Making the tracks of a recording, from the packets that were found and the times that were inferred."""

import dataclasses
import math
from contextlib import suppress
from fractions import Fraction

import numpy as np

from sampletables.description import Description
from sampletables.errors import UnsupportedError
from sampletables.mp4.boxes import body_of
from sampletables.mp4.edits.levelling import FINE_TIMESCALE
from sampletables.mp4.edits.portable_sound import portable_sound
from sampletables.mp4.edits.tracks import shown_at, with_edit_list, with_packet
from sampletables.mp4.kept import track_boxes, with_first
from sampletables.mp4.recovery.damage import Damage
from sampletables.mp4.recovery.pace import Timing
from sampletables.mp4.recovery.reference import Reference
from sampletables.mp4.recovery.scan import Pictures, Sound
from sampletables.mp4.video_entries import with_parameter_sets
from sampletables.rows import Rows, starts_of
from sampletables.source import Source
from sampletables.table import SampleTable
from sampletables.timeline import ZERO, EditSegment, to_units
from sampletables.track import Track


def video_track(
    source: Source, reference: Reference, pictures: Pictures, damage: Damage, timing: Timing
) -> Track:
    syntax, whole, rate = reference.syntax, np.flatnonzero(damage.is_whole), timing.pace.rate
    keyframes = {
        int(whole.searchsorted(start)): source.read(int(pictures.offsets[start]), int(pictures.sizes[start]))
        for start in damage.fresh_starts
    }
    # An open GOP after a hole needs a decoder that starts afresh, which ours do at a change of description.
    links = {
        sample: packet for sample, packet in keyframes.items() if sample and syntax.spliced(packet) != packet
    }
    samples = np.arange(len(whole))
    table = SampleTable(
        offsets=pictures.offsets[whole],
        sizes=pictures.sizes[whole],
        durations=1,
        sync=pictures.is_keyframe[whole] | (samples == 0),
        descriptions=np.isin(samples, list(links)).cumsum() % 2,
        entries=[_entry_for(reference, keyframes[0])] * (2 if links else 1),
    )
    table.pictureless = np.flatnonzero(pictures.is_second_field[whole])
    timescale = reference.video.timescale
    if timing.pace.durations is not None or (timescale / rate).denominator > 1:
        timescale = rate.numerator * math.ceil(FINE_TIMESCALE / rate.numerator)
    seconds = timing.seconds[whole] + float(max(reference.lead, ZERO))
    pts = np.round(seconds * timescale).astype(np.int64) + pictures.is_second_field[whole]
    end = Fraction(int(pts.max()), timescale) + 1 / rate
    track = shown_at(_like(reference.video, source, table), pts, end, timescale)
    for sample, packet in links.items():
        track = with_packet(track, sample, syntax.spliced(packet) or packet)
    return track


def _entry_for(reference: Reference, keyframe: bytes) -> Description:
    """The reference's, but with the recording's own parameter sets if its first keyframe has others."""
    syntax = reference.syntax
    units = [bytes(unit) for unit in syntax.units(keyframe)]
    own = [unit for unit in units if syntax.kind_of(unit) in syntax.PARAMETER_SETS]
    is_complete = set(map(syntax.kind_of, own)) == set(syntax.PARAMETER_SETS)
    if not is_complete or set(own) <= set(map(bytes, syntax.configured_units)):
        return syntax.description
    return with_parameter_sets(syntax.description, own, b"".join(b"\0\0\1" + unit for unit in units))


def audio_track(source: Source, reference: Reference, audio: Track, sound: Sound, timing: Timing) -> Track:
    rate, entry, zeros = audio.sample_rate, audio.description, np.zeros(len(sound.sizes), np.int64)
    rows = Rows(sound.offsets, sound.sizes, sound.lengths, zeros, zeros == 0, zeros)
    if entry.is_pcm:
        rows = rows._replace(sizes=zeros + entry.block_bytes, durations=zeros + 1, counts=sound.lengths)
    table, places = SampleTable.from_rows(rows, (entry,)), starts_of(sound.lengths)
    segments, at, start = [], max(-reference.lead, ZERO), to_units(reference.priming, rate)
    for hole, seconds in [*timing.silences, (source.size, 0)]:
        stop = max(int(places[sound.offsets.searchsorted(hole)]), start)
        segments.append(EditSegment(at, start, Fraction(stop - start, rate)))
        at, start = segments[-1].end + Fraction(round(seconds * rate), rate), stop
    track = with_edit_list(
        _like(audio, source, table), table, [each for each in segments if each.duration], rate
    )
    if len(track.segments) > 1:
        with suppress(UnsupportedError):  # The edits serve where no silence can be made.
            return portable_sound([(track, ZERO)])
    return track


def _like(track: Track, source: Source, table: SampleTable) -> Track:
    """A track with the reference's handler and orientation, but none of its dates, tags or links."""
    table.limits = track.limits
    fresh = dataclasses.replace(track, table=table, source=source, edits=(), enabled=True, container=None)
    old, new = track_boxes(track), track_boxes(fresh)
    mdia = with_first(old.mdia, (b"mdhd", body_of(new.mdia, b"mdhd")))
    return dataclasses.replace(fresh, container=new._replace(mdia=mdia, minf=old.minf))
