"""Put arbitrary bytes through everything that reads MP4. Shared by the mutation tests and the fuzzer."""

from contextlib import suppress

import sampletables as st
from sampletables.cli.commands.info import describe
from sampletables.mp4.checks import check_tables
from sampletables.mp4.reader import list_boxes
from sampletables.source import BytesSource
from tests.support.paths import CASES

# Low enough that nothing within them takes long.
LIMITS = st.Limits(table_rows=200_000)


def seeds(folder):
    """Small files of many forms."""
    names = (
        "av_control.mp4 av_timecode_track.mov a_pcm_in_mov.mov a_opus_preskip.mp4 v_hevc_starts_on_cra.mp4"
    )
    for name in [*names.split(), "v_concat_size_change.mp4"]:
        cut = st.mp4.trim(st.open(CASES / name), 0, 0.1, keyframes=name.startswith("v_hevc"))
        for options in ({}, {"fragment_seconds": 0.04}):
            with suppress(st.UnsupportedError):
                st.mp4.write(folder / "seed.mp4", cut, **options)
                yield (folder / "seed.mp4").read_bytes()


def counts(media):
    return [getattr(track, "num_frames", getattr(track, "num_samples", None)) for track in media.tracks]


def exercise(data, output):
    """Only `MediaError` may escape, and what is written must count as it did before. Returns the media."""
    with suppress(st.MediaError), BytesSource(data).open() as reader:
        list(list_boxes(reader, LIMITS))
    try:
        media = st.open_damaged(data, limits=LIMITS)
        describe(media)
        if media.format != "mp4":
            return None
        check_tables(media)
    except st.MediaError:
        return None
    edits = [lambda: media, lambda: st.mp4.repair(media), lambda: st.mp4.concat([media, media])]
    edits.append(lambda: st.mp4.retime(media, fps=30))
    edits += [lambda: st.mp4.drop_location(media), lambda: st.mp4.rotate(media, 90)]
    edits += [lambda: st.mp4.mux([media, media]), lambda: st.mp4.concat([media, media], portable=True)]
    if media.duration > 0:
        edits.append(lambda: st.mp4.trim(media, media.duration / 2, portable=True))
        edits += [
            lambda keys=keys: st.mp4.trim(media, media.duration / 2, keyframes=keys) for keys in (False, True)
        ]
    for number, edit in enumerate([*edits, edits[0]]):
        try:
            edited = edit()
            wanted = counts(edited)
            st.mp4.write(output, edited, fragment_seconds=1 if number == len(edits) else None)
            again = st.open(output)
        except st.MediaError:
            continue
        assert counts(again) == wanted, number
    return media
