"""Public files count and decode as independent tools say."""

import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline.decode.audio import AudioDecoder
from sampletables.pipeline.decode.verify import verify_file
from sampletables.pipeline.decode.video import VideoDecoder
from tests.support import oracle
from tests.support.expected import CORPUS_MP4_FACTS, corpus_mp4s
from tests.support.paths import CORPUS

LYING = "mp4/frag_eac3_sidx_mfra.mp4"
# Samples that we present and FFmpeg's output lacks. It drops a first packet that no edit hides...
FIRST_PACKET_KEPT = ("mp4/aac_with_ctts.mp4", "mp4/h264_aac_mdat_size_past_eof.mp4")
# ...and it closes up a gap in the timestamps, which for us is silence.
GAPS = {
    "mp4/frag_moov_samples_plus_fragments.mp4": slice(1024, 5907),
    "mp4/phone_h264_4k_vfr_rotate_90_co64.mp4": slice(1024, 1691),
}
NOISE_SUBSTITUTION = "mp4/h264_aac_bbb_10s.mp4"
# FFmpeg's own picture types confirm both of the keyframe findings.
FINDINGS = {
    LYING: ["packet-durations"],
    "mp4/h264_two_stsd_only_an_empty_edit.mp4": ["keyframe-flags"],
    "mp4/phone_h263_vfr_amr_nb.3gp": ["keyframe-flags"] * 2,
    # Its mdat is empty, so its first sample points into moov.
    "mp4/truncated_tables_point_past_eof.mp4": ["truncated", "truncated", "outside-mdat"],
}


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
            with pytest.raises(st.MediaError, match="encrypted" if track.encrypted else r"1536 .* hold 256"):
                AudioDecoder(media, track=track.id).get_all_samples()
            continue
        decoder = AudioDecoder(media, track=track.id)
        ours = decoder.get_all_samples().data
        assert ours.shape == (track.num_channels, track.num_samples)
        tolerance = 0.005 if name == NOISE_SUBSTITUTION else 0.002
        for start, stop in np.sort(np.random.default_rng(0).integers(len(decoder) + 1, size=(8, 2))).tolist():
            assert_close(decoder.get_samples(start, stop).data, ours[:, start:stop], tolerance)
        # FFmpeg cannot open a file with an encrypted track, nor decode what a truncated one lacks.
        if "cenc" not in name and "truncated" not in name:
            assert not ours[:, GAPS.get(name, slice(0))].any()
            ours = np.delete(ours, GAPS.get(name, slice(1024 * (name in FIRST_PACKET_KEPT))), axis=1)
            theirs = oracle.audio_samples(CORPUS / name, track.id)
            shared = min(ours.shape[1], theirs.shape[1])
            assert ours.shape[1] - shared < 1024
            # AC-3 fills empty bands with noise, which we seed from the packet and FFmpeg from the history.
            assert_close(ours[:, :shared], theirs[:, :shared], 0.002 if "ac3" in track.codec else 1e-6)


def assert_close(ours, theirs, tolerance):
    """NaNs count as equal: the ALS file stores some."""
    assert ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("name", corpus_mp4s())
def test_verify_passes_what_is_merely_unusual(name):
    # The large files are decoded in full above.
    report = verify_file(CORPUS / name, deep=CORPUS_MP4_FACTS[name]["bytes"] < 1_000_000)
    assert [finding.code for finding in report.findings] == FINDINGS.get(name, [])
    assert all("encrypted" in reason for reason in report.skipped)
