"""Public files count and decode as independent tools say."""

import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline.decode.audio import AudioDecoder
from sampletables.pipeline.decode.video import VideoDecoder
from tests.support import oracle
from tests.support.expected import CORPUS_MP4_FACTS, corpus_mp4s
from tests.support.paths import CORPUS

LYING = "mp4/frag_eac3_sidx_mfra.mp4"


@pytest.mark.parametrize("name", corpus_mp4s())
def test_counts_match(name):
    media, tracks = st.open(CORPUS / name), CORPUS_MP4_FACTS[name]["tracks"]
    assert [str(track.id) for track in media.tracks] == list(tracks)
    assert bool(media.problems) == ("truncated" in name)
    for track, facts in zip(media.tracks, tracks.values(), strict=True):
        table = track.table
        found = {
            "timescale": track.timescale,
            "stored_samples": len(table),
            "stored_bytes": table.sizes.sum(),
        }
        found |= {"keyframes": table.sync.sum(), "codec": track.codec}
        if track.kind == "video":
            found["presented_frames"] = track.num_frames
        if track.kind == "audio":
            found |= {"sample_rate": track.sample_rate, "channels": track.num_channels}
        assert found == found | {field: facts[field] for field in found if field in facts}


@pytest.mark.parametrize("name", corpus_mp4s("video", clear_only=True))
def test_pictures_match(name):
    media = st.open(CORPUS / name)
    for track in [track for track in media.tracks if track.kind == "video" and track.num_frames]:
        decoder, count = VideoDecoder(media, track=track.id), 0
        picks = set(np.random.default_rng(0).integers(len(decoder), size=4).tolist())
        for index, (ours, theirs) in enumerate(
            zip(decoder, oracle.video_frames(CORPUS / name, track.id), strict=True)
        ):
            assert np.array_equal(oracle.as_stored(ours, track.orientation), theirs), index
            if index in picks:
                assert np.array_equal(VideoDecoder(media, track=track.id)[index], ours), index
            count += 1
        assert count == track.num_frames


@pytest.mark.parametrize("name", corpus_mp4s("audio"))
def test_sound_matches(name):
    media = st.open(CORPUS / name)
    for track in [track for track in media.tracks if track.kind == "audio"]:
        if track.encrypted or name == LYING:
            with pytest.raises(st.MediaError, match="encrypted" if track.encrypted else "1536 .* hold 256"):
                AudioDecoder(media, track=track.id).get_all_samples()
            continue
        decoder = AudioDecoder(media, track=track.id)
        ours = decoder.get_all_samples().data
        assert ours.shape == (track.num_channels, track.num_samples)
        if "cenc" not in name:
            theirs = oracle.audio_samples(CORPUS / name, track.id)
            shared = min(ours.shape[1], theirs.shape[1])
            print(
                name,
                ours.shape[1],
                theirs.shape[1],
                np.abs(ours[:, :shared] - theirs[:, :shared]).max(initial=0),
            )
            assert np.abs(ours[:, :shared] - theirs[:, :shared]).max(initial=0) < 0.002
        for start, stop in np.sort(np.random.default_rng(0).integers(len(decoder) + 1, size=(8, 2))).tolist():
            assert np.abs(decoder.get_samples(start, stop).data - ours[:, start:stop]).max(initial=0) < 0.002
