"""From a broken recording and a healthy one to a `Media`, with notes on what was found, skipped and guessed."""

import dataclasses
import math
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from sampletables.atomic import OnProgress
from sampletables.description import Description
from sampletables.errors import UnsupportedError
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.mp4.boxes import body_of
from sampletables.mp4.edits.portable_sound import portable_sound
from sampletables.mp4.edits.tracks import shown_at, with_edit_list, with_packet
from sampletables.mp4.kept import MovieBoxes, default_mvhd, movie_boxes, track_boxes, with_first
from sampletables.mp4.recovery.body import Span, media_spans
from sampletables.mp4.recovery.pace import (
    Beats,
    Pace,
    Reals,
    SoundDoesNotFit,
    display_slots,
    find_pace,
    slip_at,
)
from sampletables.mp4.recovery.pcm import PcmFinder
from sampletables.mp4.recovery.reference import Reference
from sampletables.mp4.recovery.scan import Gaps, Pictures, Scan
from sampletables.mp4.recovery.trials import Trials
from sampletables.mp4.video_entries import with_parameter_sets
from sampletables.rows import Bools, Ints, Rows, starts_of
from sampletables.source import Reader, Source
from sampletables.table import SampleTable
from sampletables.timeline import ZERO, EditSegment, to_units
from sampletables.track import Track

# A reference is refused if this much of the media shows no sign of fitting it.
_TRIAL_BYTES, _TRIAL_KEYFRAMES = 256 << 20, 3
# More odd gaps than these, and than one in so many pictures, are an unknown track and not damage.
_FEW_GAPS, _PICTURES_A_HOLE = 8, 300


class _Sound(NamedTuple):
    """AAC frames or runs of PCM, and the audio samples in each."""

    offsets: Ints
    sizes: Ints
    lengths: Ints


class _Holes(NamedTuple):
    offsets: Ints
    #: Whether pictures are known to be missing there.
    is_sure: Bools


def recover(source: Source, like: Media, limits: Limits, progress: OnProgress | None) -> Media:
    reference = Reference.of(like)
    with source.open() as reader:
        spans = media_spans(reader)
        _try_reference(reader, reference, spans)
        scan = _scan_all(reader, reference, spans, limits, progress)
        pictures, gaps = scan.pictures, scan.gaps
        trials = Trials(reader, reference, pictures)
        if reason := trials.misfit() or _has_only_keyframes(reference, pictures, gaps):
            raise reference.misfit(source.name, reason)
        odd_gaps = _odd_gaps(reference, pictures, gaps)
        is_whole = trials.whole_pictures(np.append(odd_gaps, spans[-1].stop))
        if not is_whole.any():
            raise UnsupportedError(f"{source.name}: it holds no whole picture that could be shown")
        holes = _find_holes(pictures, gaps, is_whole, odd_gaps)
        sound = _find_sound(reader, reference, scan, holes, spans[0].start)
        pace, slips = _find_times(reference, pictures, sound, holes, source.name)
        video = _video_track(source, reference, trials, pictures, is_whole, pace, holes, slips)
    tracks = [dataclasses.replace(video, limits=limits)]
    if reference.audio and len(sound.sizes):
        tracks.append(
            dataclasses.replace(_audio_track(source, reference, sound, holes, slips), limits=limits)
        )
    used = int(pictures.sizes.sum() + sound.sizes.sum())
    skipped = sum(span.stop - span.start for span in spans) - used
    notes = _notes(reference, tracks, pace, skipped, int((~is_whole).sum()), pictures, holes)
    container = MovieBoxes(movie_boxes(like).ftyp, (default_mvhd(),), 1000, edited=True)
    return Media(
        sorted(tracks, key=lambda track: track.id), name=source.name, notes=notes, container=container
    )


def _try_reference(reader: Reader, reference: Reference, spans: list[Span]) -> None:
    """Refuse a reference that does not fit before going through all of a long file."""
    span = spans[0]
    if span.stop - span.start <= _TRIAL_BYTES // 16:
        return
    scan = Scan(reader, reference, with_sound=False)
    for done in scan.walk(span):
        if done - span.start > _TRIAL_BYTES or scan.pictures.is_keyframe.sum() > _TRIAL_KEYFRAMES:
            break
    if reason := Trials(reader, reference, scan.pictures).misfit():
        raise reference.misfit(reader.source.name, reason)


def _scan_all(
    reader: Reader, reference: Reference, spans: list[Span], limits: Limits, progress: OnProgress | None
) -> Scan:
    scan, source = Scan(reader, reference), reader.source
    for span in spans:
        for done in scan.walk(span):
            limits.check("table_rows", scan.num_packets, source.name)
            if progress:
                progress(done, source.size)
    if progress:
        progress(source.size, source.size)
    return scan


def _has_only_keyframes(reference: Reference, pictures: Pictures, gaps: Gaps) -> str | None:
    count = len(pictures.sizes)
    if count > 1 and pictures.is_keyframe.all() and not reference.video.table.sync.all():
        if np.count_nonzero(~gaps.is_tail) >= count - 1 and gaps.sizes.sum() > pictures.sizes.sum():
            return "only the keyframes of the recording are like its own"
    return None


def _odd_gaps(reference: Reference, pictures: Pictures, gaps: Gaps) -> Ints:
    """Where the gaps start that no track seems to account for: a rare size, or a broken picture."""
    times = Counter(gaps.sizes.tolist())
    others = [track.table.rows.sizes.max(initial=0) for track in reference.others]
    is_odd = np.array([times[size] <= 2 for size in gaps.sizes.tolist()], bool)
    is_odd &= gaps.sizes > 2 * max(others, default=0)
    if is_odd.sum() > max(_FEW_GAPS, len(pictures.sizes) // _PICTURES_A_HOLE):
        is_odd &= gaps.sizes > 4 * np.median(gaps.sizes[is_odd])
    return gaps.offsets[is_odd | (gaps.broken_at < gaps.sizes) | gaps.is_tail]


def _find_holes(pictures: Pictures, gaps: Gaps, is_whole: Bools, odd_gaps: Ints) -> _Holes:
    """The odd gaps between pictures, and the gap before each picture that follows a loss."""
    offsets, count = pictures.offsets, len(pictures.offsets)
    losses = np.concatenate([[0], gaps.offsets])[gaps.offsets.searchsorted(offsets[pictures.follows_loss])]
    places = np.union1d(odd_gaps, losses)
    after = offsets.searchsorted(places)
    places, after = places[(after > 0) & (after < count)], after[(after > 0) & (after < count)]
    broken = gaps.offsets[gaps.broken_at < gaps.sizes]
    turns_bad = is_whole[np.maximum(after - 2, 0)] & ~(is_whole[after - 1] & is_whole[after])
    return _Holes(places, np.isin(places, [*losses, *broken]) | turns_bad)


def _find_sound(reader: Reader, reference: Reference, scan: Scan, holes: _Holes, start: int) -> _Sound:
    audio, gaps, name = reference.audio, scan.gaps, reader.source.name
    offsets, sizes = scan.aac_frames
    if audio is None:
        return _Sound(offsets, sizes, sizes)
    if audio.description.is_pcm:
        finder = PcmFinder(reader, reference, audio)
        offsets, sizes = finder.chunks(
            gaps, np.flatnonzero(np.isin(gaps.offsets, holes.offsets[holes.is_sure])), start
        )
        if finder.is_mostly_noise(offsets, sizes):
            raise reference.misfit(
                name, f"its sound is {audio.codec}, and the recording's is noise in that form"
            )
        lengths = sizes // audio.description.block_bytes
    else:
        lengths = np.full(len(sizes), audio.sound.block_samples)
    # Little sound, and many bytes between the pictures that could be sound of another form.
    expected = audio.table.total_bytes / len(reference.video.table) * scan.num_pictures
    explained = (
        sum(track.table.total_bytes for track in reference.others)
        / len(reference.video.table)
        * scan.num_pictures
    )
    unknown = gaps.sizes[~gaps.is_tail].sum() - sizes.sum() * audio.description.is_pcm
    is_short = lengths.sum() / audio.sample_rate < scan.num_pictures / reference.frame_rate / 4
    if (
        is_short
        and np.count_nonzero(~gaps.is_tail) > 1
        and unknown > 2 * explained + min(expected / 20, 50 * scan.num_pictures)
    ):
        form = f"{audio.num_channels} channels of {audio.codec} at {audio.sample_rate} Hz"
        raise reference.misfit(name, f"its sound is {form}, and the recording's is something else")
    return _Sound(offsets, sizes, lengths)


def _find_times(
    reference: Reference, pictures: Pictures, sound: _Sound, holes: _Holes, name: str
) -> tuple[Pace, Reals]:
    """The pace of the pictures, and at each hole how many more seconds of them are lost than of sound."""
    rate = reference.audio.sample_rate if reference.audio else 1
    offsets = pictures.offsets[~pictures.is_second_field]
    stretches = Beats.of(offsets, sound.offsets, sound.lengths / rate).between(holes.offsets)
    try:
        pace = find_pace(reference, stretches, len(offsets))
    except SoundDoesNotFit as error:
        raise reference.misfit(name, str(error)) from None
    around = zip(stretches, stretches[1:], holes.is_sure.tolist(), strict=False)
    return pace, np.array([slip_at(before, after, pace, is_sure) for before, after, is_sure in around])


def _like(track: Track, source: Source, table: SampleTable) -> Track:
    """A track with the reference's handler and orientation, but none of its dates, tags or links."""
    fresh = Track(
        id=track.id,
        kind=track.kind,
        timescale=track.timescale,
        table=table,
        source=source,
        orientation=track.orientation,
    )
    old, new = track_boxes(track), track_boxes(fresh)
    mdia = with_first(old.mdia, (b"mdhd", body_of(new.mdia, b"mdhd")))
    return dataclasses.replace(fresh, container=new._replace(mdia=mdia, minf=old.minf))


def _video_track(
    source: Source,
    reference: Reference,
    trials: Trials,
    pictures: Pictures,
    is_whole: Bools,
    pace: Pace,
    holes: _Holes,
    slips: Reals,
) -> Track:
    syntax, fresh = reference.syntax, list(trials.fresh_starts(is_whole))
    breaks = pictures.follows_loss.copy()
    breaks[fresh] = True
    breaks[1:] |= is_whole[:-1] & ~is_whole[1:] & (pictures.counts[1:] >= pictures.counts[:-1])
    slots = display_slots(pictures.periods, pictures.counts, breaks.cumsum(), pictures.is_second_field)[
        is_whole
    ]
    # The pictures after a hole start later by what it took, from the first that none before it is shown after.
    delays = np.zeros(slots.max() + 1)
    for hole, slip in zip(holes.offsets.tolist(), slips.clip(0).tolist(), strict=True):
        delays[slots[pictures.offsets[is_whole] < hole].max(initial=-1) + 1 :] += slip
    timescale = reference.video.timescale
    if pace.durations is not None or (timescale / pace.rate).denominator > 1:
        timescale = (
            90_000
            if pace.durations is not None
            else pace.rate.numerator * math.ceil(10_000 / pace.rate.numerator)
        )
    seconds = pace.seconds_of(slots) + delays[slots] + float(max(reference.lead, ZERO))
    pts = np.round(seconds * timescale).astype(np.int64) + pictures.is_second_field[is_whole]
    numbers, sync = np.cumsum(is_whole) - 1, pictures.is_keyframe.copy()
    sync[fresh] = True
    # Our decoders start afresh where the description changes, which an open GOP after a hole needs.
    links = {int(numbers[each]): trials.packet(each) for each in fresh[1:]}
    links = {sample: packet for sample, packet in links.items() if syntax.spliced(packet) != packet}
    table = SampleTable(
        offsets=pictures.offsets[is_whole],
        sizes=pictures.sizes[is_whole],
        durations=1,
        sync=sync[is_whole],
        descriptions=np.isin(np.arange(len(pts)), list(links)).cumsum() % 2,
        entries=[_entry_for(reference, trials.packet(fresh[0]))] * (2 if links else 1),
    )
    table.pictureless = np.flatnonzero(pictures.is_second_field[is_whole])
    end = Fraction(int(pts.max()), timescale) + Fraction(round(timescale / pace.rate), timescale)
    track = shown_at(_like(reference.video, source, table), pts, end, timescale)
    for sample, packet in links.items():
        track = with_packet(track, sample, syntax.spliced(packet) or packet)
    return track


def _entry_for(reference: Reference, keyframe: bytes) -> Description:
    """The reference's, but with the recording's own parameter sets if its first keyframe has others."""
    syntax = reference.syntax
    own = [
        bytes(unit)
        for unit in syntax.first_slice(keyframe)[0]
        if syntax.kind_of(unit) in syntax.PARAMETER_SETS
    ]
    is_complete = {syntax.kind_of(unit) for unit in own} == set(syntax.PARAMETER_SETS)
    if not is_complete or set(own) <= set(map(bytes, syntax.configured_units)):
        return syntax.description
    units = b"".join(b"\0\0\1" + bytes(unit) for unit in syntax.units(keyframe))
    return with_parameter_sets(syntax.description, own, units)


def _audio_track(source: Source, reference: Reference, sound: _Sound, holes: _Holes, slips: Reals) -> Track:
    audio = reference.audio
    assert audio is not None
    rate, entry, zeros = audio.sample_rate, audio.description, np.zeros(len(sound.sizes), np.int64)
    if entry.is_pcm:
        rows = Rows(
            sound.offsets, zeros + entry.block_bytes, zeros + 1, zeros, zeros == 0, zeros, sound.lengths
        )
    else:
        rows = Rows(sound.offsets, sound.sizes, sound.lengths, zeros, zeros == 0, zeros)
    table, places = SampleTable.from_rows(rows, (entry,)), starts_of(sound.lengths)
    silences = [(hole, -slip) for hole, slip in zip(holes.offsets, slips.tolist(), strict=True) if slip < 0]
    segments, at, start = [], max(-reference.lead, ZERO), to_units(reference.priming, rate)
    for hole, seconds in [*silences, (source.size, 0)]:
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


def _notes(
    reference: Reference,
    tracks: list[Track],
    pace: Pace,
    skipped: int,
    dropped: int,
    pictures: Pictures,
    holes: _Holes,
) -> tuple[str, ...]:
    video = tracks[0]
    found = f"recovered {video.num_frames:,} pictures ({float(video.duration):.2f} s, {video.table.sync.sum():,} keyframes)"
    if len(tracks) > 1:
        found += f" and {float(tracks[1].duration):.2f} s of {tracks[1].codec} sound"
    notes = [found + ("; found no sound" if reference.audio and len(tracks) == 1 else "")]
    if skipped:
        notes.append(f"skipped {skipped:,} bytes of other tracks, damage or a packet that was cut short")
    if others := reference.others:
        listed = ", ".join(f"{track.id} ({track.codec})" for track in others)
        notes.append(f"these tracks of the reference are not recovered: {listed}")
    if dropped:
        notes.append(f"left out {dropped:,} pictures that are damaged, or that depend on missing ones")
    if lost := holes.offsets[holes.is_sure].tolist():
        where = ", ".join(f"{offset:,}" for offset in lost[:5]) + ", and more" * (len(lost) > 5)
        notes.append(f"pictures are missing at byte {where}; the time that they took is a guess")
    notes.append(f"timing is inferred: {float(pace.rate):.5g} frames a second, {pace.source}")
    notes.append(
        "guessed from the reference: the orientation" + ", and where the sound starts" * (len(tracks) > 1)
    )
    return tuple(notes)
