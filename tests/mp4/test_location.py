"""Dropping the location leaves no coordinates in the metadata, keeps the rest, and names tracks with GPS."""

import dataclasses
import struct

import av
import pytest

import sampletables as st
from tests.mp4 import cameras
from tests.mp4.surgery import adding, box, change, moov_last
from tests.support import oracle
from tests.support.encode import VideoSpec
from tests.support.paths import CASES
from tests.support.presented import case, written

PLACE = "+48.8577+002.2950+035.000/"
XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")


def tags(path):
    with av.open(str(path)) as container:
        return dict(container.metadata)


@pytest.mark.parametrize(
    ("name", "key", "options"),
    [
        ("a.mp4", "location", {}),
        ("a.mov", "location", {}),
        ("a.3gp", "location", {}),
        ("a.mov", "com.apple.quicktime.location.ISO6709", {"movflags": "use_metadata_tags"}),
        ("a.mp4", "somewhere", {"movflags": "use_metadata_tags"}),
    ],
)
def test_ffmpeg_finds_every_tag_but_the_location(name, key, options, tmp_path):
    with av.open(str(source := tmp_path / name), "w", options=options) as container:
        container.metadata.update({"artist": "GPS tutorial", key: PLACE, "title": "Paris"})
        container.mux(list(VideoSpec(frames=3).packets(VideoSpec().add_to(container))))
    cleaned = st.mp4.drop_location(st.open(source))
    out, before = written(cleaned, tmp_path), tags(source)
    assert any("48.85" in value for value in before.values()) and "removed the location" in cleaned.notes[0]
    assert tags(out) == {name: value for name, value in before.items() if "48.85" not in value}
    assert b"48.85" not in out.read_bytes() and oracle.packets(out) == oracle.packets(source)


@pytest.mark.parametrize(
    "secret",
    [
        box(b"uuid", XMP, b'<d exif:GPSLatitude="48,51.46N" tiff:Make="Keep"/>'),
        box(b"XMP_", b"<d><exif:GPSLatitude>48,51.46N</exif:GPSLatitude><t:M>Keep</t:M></d>"),
        box(
            b"meta",
            bytes(4),
            box(b"xml ", b'<Keep><Group name="ExifGPS"><Item name="Latitude" value="48,51.46N"/></Group>'),
        ),
        box(b"CNTH", b"Exif\0\0II*\0\x25\x88\4\0\1\0\0\0 48,51.46N") + box(b"CNMN", b"Keep"),
    ],
    ids=["xmp in uuid", "xmp", "sony", "exif"],
)
@pytest.mark.parametrize("where", ["top", "udta", "trak"])
def test_makers_forms_are_found_at_every_level(secret, where, tmp_path):
    data = moov_last("v_control.mp4")
    inside = (
        {"udta": adding(b"udta", secret)}
        if where == "udta"
        else {"trak": adding(b"trak", box(b"udta", secret))}
    )
    media = st.open(data + secret if where == "top" else change(data, **inside))
    assert b"48,51" in written(media, tmp_path).read_bytes()
    out = written(st.mp4.drop_location(media), tmp_path).read_bytes()
    assert b"48,51" not in out and b"Keep" in out


def test_a_file_with_no_location_is_unchanged_and_says_so(tmp_path):
    cleaned = st.mp4.drop_location(case("av_timecode_track.mov"))
    assert cleaned.notes == ("found no location in the metadata",)
    assert (
        written(cleaned, tmp_path).read_bytes()
        == written(case("av_timecode_track.mov"), tmp_path).read_bytes()
    )


@pytest.mark.parametrize("with_gps", [True, False])
def test_gopros_telemetry_is_named_if_it_holds_gps(with_gps, tmp_path):
    media = st.open(cameras.like_gopro(CASES / "av_control.mp4", tmp_path / "a.mp4", with_gps))
    wanted = ["track 3 (gpmd) still holds GPS; leave it out with --drop 3"] * with_gps
    assert list(st.mp4.drop_location(media).notes[1:]) == wanted


@pytest.mark.parametrize(
    ("fourcc", "packet", "verdict"),
    [
        ("camm", struct.pack("<HH3d", 0, 5, 48.8, 2.2, 35), "still holds GPS"),
        ("camm", struct.pack("<HH3f", 0, 2, 0, 0, 1), None),
        ("djmd", b"\x0a\x01", "may still hold GPS"),
        ("tx3g", b"\0\x20[latitude: 48.8577] [longitude: 2]", "still holds GPS"),
        ("tx3g", b"\0\5Hello", None),
    ],
)
def test_other_tracks_are_named_if_they_hold_gps_or_may(fourcc, packet, verdict):
    track, media = cameras.data_track(fourcc, [packet], 1000, 9), case("v_control.mp4")
    track = dataclasses.replace(track, kind="subtitle") if fourcc == "tx3g" else track
    notes = st.mp4.drop_location(dataclasses.replace(media, tracks=[*media.tracks, track])).notes[1:]
    assert [verdict in note for note in notes] == [True] * bool(verdict)
