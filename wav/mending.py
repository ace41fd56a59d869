"""Mend a WAV file's sizes and counts. No audio sample is changed."""

from dataclasses import replace

from sampletables.errors import Problem
from sampletables.media import Media, Metadata
from sampletables.table import SampleTable
from sampletables.track import Track
from sampletables.wav.audio import read_track
from sampletables.wav.chunks import Chunk, ChunkFile
from sampletables.wav.container import Container, unpack
from sampletables.wav.edits import with_audio
from sampletables.wav.fmt import parse_fmt
from sampletables.wav.storing import needs_fact


def repair(media: Media) -> Media:
    """Return `media` mended. Its `notes` say what changed and what could not; `problems` are those left."""
    track, container = unpack(media)
    codes = {problem.code for problem in media.problems}
    if container.stale_audio is not None:
        track = _with_all_audio(track, container, container.stale_audio)
    if "wrong-block-align" in codes:
        track = _with_true_block_align(track, container)
    count = _true_count(track, container) if "wrong-fact" in codes else track.num_samples
    track = with_audio(track, track.table.cut_rows(0, track.num_available), count)
    notes = [_note(problem, media.tracks[0], track) for problem in media.problems]
    has_fact = container.fact is not None or needs_fact(track, container)
    if has_fact and container.fact != count and "wrong-fact" not in codes:
        notes.append(
            f"{'added' if container.fact is None else 'updated'} the fact chunk: {count} audio samples"
        )
    return replace(
        media,
        tracks=(track,),
        problems=tuple(problem for problem in media.problems if not problem.repairable),
        notes=(*media.notes, *notes),
        container=replace(container, fact=count if has_fact else None, stale_audio=None),
    )


def _with_all_audio(track: Track, container: Container, audio: Metadata) -> Track:
    entry = track.description
    fmt = parse_fmt(entry.raw, container.form, audio.source.name)
    with audio.source.open() as reader:
        data = Chunk("data", audio.offset - container.form.header_bytes, audio.offset, audio.size)
        whole, _ = read_track(ChunkFile(reader), data, fmt, entry, None, track.limits)
    # If only the size was stale, `fact` still knows how much of the last block is padding.
    if container.fact and _is_in_last_block(whole, container.fact):
        return with_audio(whole, whole.table.rows, container.fact)
    return whole


def _with_true_block_align(track: Track, container: Container) -> Track:
    entry = track.description
    fields, rest = container.form.parse_fields("fmt ", entry.raw)
    fields.update(
        block_align=entry.block_bytes, bytes_per_second=entry.block_bytes * entry.sample_rate % 2**32
    )
    raw = container.form.build_fields("fmt ", **fields) + rest
    entries = (replace(entry, raw=raw[: len(entry.raw)]),)  # The oldest form ends before `stored_bits`.
    return replace(track, table=SampleTable.from_rows(track.table.rows, entries, limits=track.limits))


def _true_count(track: Track, container: Container) -> int:
    """All that is stored, unless `fact` was only multiplied or divided by the channels."""
    fact, channels = container.fact or 0, track.num_channels
    guesses = (guess for guess in (fact // channels, fact * channels) if _is_in_last_block(track, guess))
    return next(guesses, track.table.dts_of(track.num_available))


def _is_in_last_block(track: Track, count: int) -> bool:
    blocks, table = track.num_available, track.table
    return blocks > 0 and table.dts_of(blocks - 1) < count <= table.dts_of(blocks)


def _note(problem: Problem, before: Track, after: Track) -> str:
    count = after.num_samples
    if not problem.repairable:
        return f"could not mend {problem}"
    if problem.code == "truncated" and problem.place == "data":
        return f"cut the header to the {count} audio samples that are there; the rest cannot be recovered"
    if problem.code == "truncated":
        return f"left out the {problem.place.strip()} chunk that the file ends in; it cannot be recovered"
    if problem.code == "stale-header":
        return (
            f"recovered the audio after the header's end: {before.num_samples} audio samples became {count}"
        )
    if problem.code == "interrupted-append":
        return f"kept the {count} audio samples that were stored before the append stopped, and all metadata"
    if problem.code == "wrong-fact":
        return f"corrected the fact chunk to {count} audio samples"
    if problem.code == "wrong-block-align":
        return f"corrected the fmt chunk to {after.description.block_bytes} bytes a frame"
    return f"corrected the size of the data chunk to {count} audio samples"
