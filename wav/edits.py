"""Cut and join WAV audio, exact to the sample. Each edit returns a new `Media` and writes nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.rows import Rows, join_rows
from sampletables.source import ChainSource, Source
from sampletables.timeline import Edit, Seconds, as_seconds, to_units
from sampletables.track import Track
from sampletables.wav.container import Container, unpack
from sampletables.wav.fmt import parse_fmt
from sampletables.wav.metadata import Outcome, cut_metadata, join_metadata

# Each block of these decodes on its own. GSM and MP3 carry state from one block to the next.
_INDEPENDENT_BLOCKS = ("adpcm_ima_wav", "adpcm_ms")
# Faults in the chunks that an edit keeps. The others are in sizes and counts, which it replaces.
_LASTING_PROBLEMS = ("wrong-block-align", "second-data-chunk")
_TO_PCM = "convert to PCM first (ffmpeg -i IN.wav -c:a pcm_s16le OUT.wav)"


def trim(media: Media, start: Seconds = 0, end: Seconds | None = None, *, keyframes: bool = False) -> Media:
    """Keep `start` to `end` seconds, each rounded half up to an audio sample. `end` may pass the file's end.

    A compressed file can begin only where a block does. `keyframes=True` moves `start` back to there.
    """
    track, _ = unpack(media)
    _require_known_blocks(media, track, "trim")
    first, stop = _sample_range(media, track, start, end)
    block = track.table.sample_at(first)
    block_start = track.table.dts_of(block)
    notes = []
    if keyframes:
        first = block_start
        notes.append(f"cut from {_seconds(first, track)} s to {_seconds(stop, track)} s")
    if first and not _stands_alone(track):
        if not keyframes:
            raise UnsupportedError(
                f"{media.name}: {track.codec} depends on the audio before it, so its start cannot be cut "
                f"exactly; {_TO_PCM}, or accept a brief glitch with --keyframes (keyframes=True)"
            )
        notes.append(f"the first few blocks of {track.codec} decode differently without those before them")
    if first != block_start:
        raise UnsupportedError(
            f"{media.name}: a WAV file of {track.codec} can begin only where a block does; start at "
            f"{_seconds(block_start, track)} s, as --keyframes (keyframes=True) does, or {_TO_PCM}"
        )
    rows = track.table.cut_rows(block, track.table.sample_at(stop - 1) + 1)
    metadata, more = cut_metadata(media, media.container.form, first, stop, track.num_samples)
    return _edited([media], with_audio(track, rows, stop - first), (metadata, notes + more))


def concat(parts: Iterable[Media]) -> Media:
    """Join parts of one format end to end, with the first one's metadata and every part's markers."""
    parts = list(parts)
    if not parts:
        raise ValueError("there is nothing to join")
    tracks, containers = zip(*map(unpack, parts), strict=True)
    if len(parts) == 1:
        return parts[0]
    last = max((index for index, track in enumerate(tracks) if track.num_samples), default=0)
    for index, part in enumerate(parts):
        _require_alike(parts[0], part)
        _require_joinable(part, tracks[index], is_last=index >= last)
    source, rows = _chain(tracks, f"{parts[0].name} and {len(parts) - 1} more")
    *starts, count = accumulate((track.num_samples for track in tracks), initial=0)
    outcome = join_metadata(parts, [container.form for container in containers], starts)
    return _edited(parts, with_audio(replace(tracks[0], source=source), rows, count), outcome)


def with_audio(track: Track, rows: Rows, count: int) -> Track:
    """`track` with other rows, of which it presents `count` audio samples."""
    table = track.table.with_rows(rows)
    edit = Edit(0, Fraction(count, track.sample_rate)) if count != table.end_dts else None
    return replace(track, table=table, implied_edit=edit)


def _edited(parts: Sequence[Media], track: Track, outcome: Outcome) -> Media:
    metadata, notes = outcome
    for part in parts:
        notes += [
            f"{part.name}: {problem}; only the audio that it presents was used"
            for problem in part.problems
            if problem.code in ("truncated", "stale-header") and problem.place == "data"
        ]
    old: Container = parts[0].container
    return replace(
        parts[0],
        tracks=(track,),
        problems=tuple(problem for problem in parts[0].problems if problem.code in _LASTING_PROBLEMS),
        metadata=metadata,
        notes=tuple(dict.fromkeys([*(note for part in parts for note in part.notes), *notes])),
        container=replace(old, fact=None if old.fact is None else track.num_samples, stale_audio=None),
    )


def _sample_range(media: Media, track: Track, start: Seconds, end: Seconds | None) -> tuple[int, int]:
    start, end = as_seconds(start), track.duration if end is None else as_seconds(end)
    first, stop = to_units(start, track.sample_rate), min(to_units(end, track.sample_rate), track.num_samples)
    if start < 0 or first >= stop:
        raise ValueError(
            f"{media.name}: {float(start):g} s to {float(end):g} s is empty or outside the file, "
            f"which is {float(track.duration):g} s long"
        )
    return first, stop


def _seconds(sample: int, track: Track) -> str:
    """A time with enough digits that typing it gives the same audio sample."""
    return f"{sample / track.sample_rate:.{len(str(track.sample_rate)) + 1}f}".rstrip("0").rstrip(".")


def _stands_alone(track: Track) -> bool:
    return track.description.is_pcm or track.codec in _INDEPENDENT_BLOCKS


def _require_known_blocks(media: Media, track: Track, edit: str) -> None:
    if not track.description.block_samples:
        raise UnsupportedError(
            f"{media.name}: cannot {edit} codec {track.codec}, whose blocks we cannot measure; {_TO_PCM}"
        )


def _require_joinable(part: Media, track: Track, is_last: bool) -> None:
    _require_known_blocks(part, track, "join")
    if not _stands_alone(track):
        raise UnsupportedError(
            f"{part.name}: {track.codec} depends on the audio before it, so a join would click; {_TO_PCM}"
        )
    if not is_last and track.num_samples % track.description.block_samples:
        raise UnsupportedError(
            f"{part.name}: its last {track.codec} block is not full, and a WAV file can hide padding only "
            f"at its end; {_TO_PCM}"
        )


def _require_alike(first: Media, part: Media) -> None:
    ours, theirs = _traits(first), _traits(part)
    for trait in ours:
        if trait in theirs and ours[trait] != theirs[trait]:
            raise UnsupportedError(
                f"{part.name}: cannot be joined to {first.name}: its {trait} is {theirs[trait]}, "
                f"not {ours[trait]}; convert the parts to one format first"
            )


def _traits(media: Media) -> dict[str, object]:
    """What parts must share. Whether the header is plain or extensible does not matter."""
    entry = media.tracks[0].description
    fmt = parse_fmt(entry.raw, media.container.form, media.name)
    traits: dict[str, object] = {
        "sample rate": f"{entry.sample_rate} Hz",
        "channel count": entry.num_channels,
        "codec": entry.codec,
        "bit depth": entry.bits_per_sample,
        "block size": f"{entry.block_bytes} bytes",
    }
    if fmt.channel_mask and entry.num_channels > 1:
        traits["channel layout"] = f"{fmt.channel_mask:#x}"
    if entry.codec == "adpcm_ms":
        traits["predictor table"] = entry.extradata[2:].hex()
    return traits


def _chain(tracks: Sequence[Track], name: str) -> tuple[Source, Rows]:
    """One source of all the parts, and their rows in it."""
    sources: list[Source] = []
    rows, at = [], 0
    for track in tracks:
        own = track.table.cut_rows(0, track.num_available)
        rows.append(own._replace(offsets=own.offsets + at))
        # Flattened, so that joining one part at a time does not nest a thousand deep.
        sources += track.source.parts if isinstance(track.source, ChainSource) else [track.source]
        at += track.source.size
    return ChainSource(sources, name), join_rows(rows)
