"""From a broken recording to a `Media`, with notes on what was found, skipped and guessed."""

from collections.abc import Iterator

import numpy as np

from sampletables.atomic import OnProgress
from sampletables.errors import UnsupportedError
from sampletables.limits import Limits
from sampletables.media import Media
from sampletables.mp4.kept import MovieBoxes, default_mvhd, movie_boxes
from sampletables.mp4.recovery.body import Span, media_spans
from sampletables.mp4.recovery.damage import Damage, find_damage
from sampletables.mp4.recovery.pace import Pace, infer_timing
from sampletables.mp4.recovery.pcm import PcmFinder
from sampletables.mp4.recovery.reference import Misfit, Reference
from sampletables.mp4.recovery.scan import Scan, Sound
from sampletables.mp4.recovery.tracks import audio_track, video_track
from sampletables.mp4.recovery.trials import Trials
from sampletables.source import Reader, Source
from sampletables.track import Track

# In a long file, the reference is first tried on a few GOPs, which must turn up within so many bytes.
_LONG_BYTES, _TRIAL_KEYFRAMES, _TRIAL_BYTES = 16 << 20, 3, 256 << 20
_HOLES_LISTED = 5


def recover(source: Source, like: Media, limits: Limits, progress: OnProgress | None) -> Media:
    try:
        with source.open() as reader:
            tracks, notes = _recover(reader, Reference.of(like), limits, progress)
    except Misfit as misfit:
        raise UnsupportedError(
            f"{source.name}: {like.name} does not fit as its reference, since {misfit}; "
            "record a few seconds on the same device with the same settings, and use that"
        ) from None
    container = MovieBoxes(movie_boxes(like).ftyp, (default_mvhd(),), 1000, edited=True)
    return Media(tracks, name=source.name, notes=tuple(notes), container=container)


def _recover(
    reader: Reader, reference: Reference, limits: Limits, progress: OnProgress | None
) -> tuple[list[Track], list[str]]:
    source, spans, scan = reader.source, media_spans(reader), Scan(reader, reference)
    if spans[0].stop - spans[0].start > _LONG_BYTES:
        _try_reference(reader, reference, spans[0])
    for span in spans:
        for done in scan.walk(span):
            limits.check("table_rows", scan.num_packets, source.name)
            if progress:
                progress(done, source.size)
    pictures = scan.pictures
    trials = Trials(reader, reference, pictures)
    trials.require_fit(scan.gaps)
    damage = find_damage(reference, pictures, scan.gaps, trials)
    if not damage.fresh_starts:
        raise UnsupportedError(f"{source.name}: it holds no whole picture that could be shown")
    sound = _find_sound(reader, reference, scan, damage, spans[0].start)
    timing = infer_timing(reference, pictures, sound, damage)
    tracks = [video_track(source, reference, pictures, damage, timing)]
    if reference.audio and len(sound.sizes):
        tracks.append(audio_track(source, reference, reference.audio, sound, timing))
    if progress:
        progress(source.size, source.size)
    skipped = sum(span.stop - span.start for span in spans) - int(pictures.sizes.sum() + sound.sizes.sum())
    return tracks, list(_notes(reference, tracks, skipped, damage, timing.pace))


def _try_reference(reader: Reader, reference: Reference, span: Span) -> None:
    scan = Scan(reader, reference, with_sound=False)
    for done in scan.walk(span):
        if done - span.start > _TRIAL_BYTES or scan.pictures.is_keyframe.sum() > _TRIAL_KEYFRAMES:
            break
    Trials(reader, reference, scan.pictures).require_fit(scan.gaps)


def _find_sound(reader: Reader, reference: Reference, scan: Scan, damage: Damage, start: int) -> Sound:
    audio, gaps, sound = reference.audio, scan.gaps, scan.aac_frames
    if audio is None:
        return sound
    unknown = gaps.sizes[~gaps.is_tail].sum()
    if audio.description.is_pcm:
        sound = PcmFinder(reader, reference, audio).chunks(gaps, damage.holes[damage.is_sure], start)
        unknown -= sound.sizes.sum()
    # Little sound is no fault, unless bytes lie between the pictures that could be sound of another form.
    scale = scan.num_pictures / len(reference.video.table)
    explained = 2 * scale * sum(track.table.total_bytes for track in reference.others)
    is_little = sound.lengths.sum() / audio.sample_rate < scan.num_pictures / reference.frame_rate / 4
    if is_little and np.count_nonzero(~gaps.is_tail) > 1 and unknown > explained + 4 * scan.num_pictures:
        form = f"{audio.num_channels} channels of {audio.codec} at {audio.sample_rate} Hz"
        raise Misfit(f"its sound is {form}, and the recording has something else between its pictures")
    return sound


def _notes(
    reference: Reference, tracks: list[Track], skipped: int, damage: Damage, pace: Pace
) -> Iterator[str]:
    video, *sounds = tracks
    found = f"recovered {video.num_frames:,} pictures, {video.table.sync.sum():,} of them keyframes"
    found += f", for {float(video.duration):.2f} s"
    if reference.audio:
        found += f", and {float(sounds[0].duration):.2f} s of sound" if sounds else ", but found no sound"
    yield found
    if skipped:
        yield f"skipped {skipped:,} bytes: other tracks, damage, or a packet that was cut short"
    if reference.others:
        listed = ", ".join(f"{track.id} ({track.codec})" for track in reference.others)
        yield f"these tracks of the reference are not recovered: {listed}"
    if dropped := np.count_nonzero(~damage.is_whole):
        yield f"left out {dropped:,} pictures that are damaged, or that depend on missing ones"
    if holes := [f"{offset:,}" for offset in damage.holes[damage.is_sure].tolist()]:
        where = " and ".join(holes[:_HOLES_LISTED]) + " and later" * (len(holes) > _HOLES_LISTED)
        yield f"pictures are missing at byte {where}; how long they lasted is a guess"
    yield f"timing is inferred: {float(pace.rate):.5g} frames a second, {pace.source}"
    yield "guessed from the reference: the orientation" + ", and where the sound starts" * len(sounds)
