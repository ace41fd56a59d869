"""Audio configurations and packet lengths, against FFmpeg's decoders and headers built by hand."""

import struct
from contextlib import suppress

import av
import numpy as np
import pytest

import sampletables as st
from sampletables.bitstream.audio_config import CONFIG_READERS
from sampletables.bitstream.mpeg_audio import read_frame_header
from sampletables.bitstream.packet_lengths import LENGTH_READERS, vorbis_lengths
from tests.bitstream.headers import packed
from tests.support.encode import AudioSpec, encode
from tests.support.paths import CORPUS, needs_corpus

SAMPLES = 20_011


def packets_and_frames(path):
    """Each packet with the frames that FFmpeg decodes from it, priming and padding included."""
    with av.open(str(path), options={"ignore_editlist": "1"}) as container:
        stream = container.streams.audio[0]
        # FFmpeg's own Opus decoder holds a few samples back.
        codec = av.CodecContext.create(stream.codec_context.name.replace("opus", "libopus"), "r")
        codec.extradata, codec.options = stream.codec_context.extradata, {"flags2": "+skip_manual"}
        codec.sample_rate, codec.layout = stream.sample_rate, stream.layout
        return [(bytes(packet), codec.decode(packet)) for packet in container.demux(stream) if packet.size]


def assert_lengths_are_ffmpegs(path):
    sound, decoded = st.open(path).audio.description, packets_and_frames(path)
    length_of = LENGTH_READERS[sound.codec]
    assert len(decoded) > 2
    for packet, frames in decoded:
        assert length_of(packet, sound) == sum(frame.samples for frame in frames)
    for packet, _ in (decoded[0], decoded[-1]):
        assert all(length_of(packet[:size], sound) >= 0 for size in range(16))


@pytest.mark.parametrize(
    "spec",
    [
        *(AudioSpec("libopus", SAMPLES, options={"frame_duration": ms}) for ms in ("2.5", "10", "20", "120")),
        *(
            AudioSpec("libopus", SAMPLES, options={"application": "voip", "b": bits, "frame_duration": ms})
            for bits, ms in (("8000", "60"), ("8000", "40"), ("24000", "10"), ("24000", "40"))
        ),
        *(
            AudioSpec("flac", SAMPLES, options={"frame_size": size})
            for size in ("100", "192", "1000", "1152", "4096")
        ),
        AudioSpec("alac", SAMPLES, layout="stereo"),
        AudioSpec("eac3", SAMPLES, layout="stereo"),
        AudioSpec("eac3", SAMPLES, layout="stereo", options={"b": "3000000"}),
    ],
    ids=lambda spec: " ".join([spec.codec, *(spec.options or {}).values()]),
)
def test_a_packets_length_is_what_ffmpeg_decodes_from_it(spec, tmp_path):
    assert_lengths_are_ffmpegs(encode(tmp_path / "a.mp4", spec))


@needs_corpus
@pytest.mark.parametrize(
    "name", ["amr_wb.3gp", "phone_h263_vfr_amr_nb.3gp", "frag_opus.mp4", "frag_eac3_sidx_mfra.mp4"]
)
def test_a_packets_length_is_ffmpegs_for_other_encoders(name):
    assert_lengths_are_ffmpegs(CORPUS / "mp4" / name)


@pytest.mark.parametrize("codec", LENGTH_READERS)
def test_an_empty_packet_has_no_length(codec):
    assert LENGTH_READERS[codec](b"", st.Description(codec=codec, sample_rate=8000)) == 0


def test_vorbis_lengths_that_were_rounded_to_milliseconds_come_back():
    # Blocks of 256 and 2048 overlap by half, so a packet gives 128, 576 or 1024 samples.
    header = b"\x01vorbis" + struct.pack("<IBI12xB", 0, 2, 44100, 11 << 4 | 8) + b"\1"
    true = np.array([0, 128, 576, 1024, 1024, 576, 128, 128, 576, 1024])
    stated = np.diff((true.cumsum() / 44.1).round() * 44.1, prepend=0).round().astype(np.int64)
    assert (stated != true).any()
    assert vorbis_lengths(stated, st.Description(codec="vorbis", extradata=header)).tolist() == true.tolist()
    assert vorbis_lengths(stated, st.Description(codec="vorbis", extradata=header[:28])) is None
    assert CONFIG_READERS["vorbis"](header) == {"sample_rate": 44100, "num_channels": 2}


@pytest.mark.parametrize(
    ("codec", "rate", "layout"),
    [
        *(("libmp3lame", rate, "stereo") for rate in (8000, 11025, 22050, 44100, 48000)),
        ("libmp3lame", 32000, "mono"),
        ("mp2", 24000, "mono"),
        ("mp2", 44100, "stereo"),
    ],
)
def test_an_mpeg_frames_header_agrees_with_ffmpeg(codec, rate, layout, tmp_path):
    path = encode(tmp_path / "a.mkv", AudioSpec(codec, SAMPLES, rate=rate, layout=layout))
    decoded, name = packets_and_frames(path), "mp2" if codec == "mp2" else "mp3"
    assert len(decoded) > 10
    for packet, (frame,) in decoded:
        expected = (name, frame.sample_rate, frame.layout.nb_channels, frame.samples, len(packet))
        assert read_frame_header(packet) == expected
        assert read_frame_header(packet[:3]) is None


@pytest.mark.parametrize(
    ("header", "size_bytes"),
    [
        pytest.param("11111111111 11 01 1 1001 00 0 0 00", 417, id="128 kbit/s"),
        pytest.param("11111111111 11 01 1 0000 00 0 0 00", 0, id="free format"),
        pytest.param("11111111110 11 01 1 1001 00 0 0 00", None, id="no sync"),
        pytest.param("11111111111 01 01 1 1001 00 0 0 00", None, id="reserved version"),
        pytest.param("11111111111 11 11 1 1001 00 0 0 00", None, id="layer I"),
        pytest.param("11111111111 11 01 1 1111 00 0 0 00", None, id="forbidden bit rate"),
        pytest.param("11111111111 11 01 1 1001 11 0 0 00", None, id="reserved sample rate"),
    ],
)
def test_reserved_values_are_no_mpeg_frame(header, size_bytes):
    found = read_frame_header(packed(header))
    assert (found and found.size_bytes) == size_bytes


def configuration(path, box):
    data = path.read_bytes()
    at = data.rindex(box)
    return data[at + 4 : at - 4 + int.from_bytes(data[at - 4 : at])]


@pytest.mark.parametrize(
    ("codec", "box", "rate", "layout"),
    [
        ("aac", None, 44100, "stereo"),
        ("aac", None, 7350, "mono"),
        ("aac", None, 48000, "5.1"),
        # This layout has no number, and is spelled out in a program config element.
        ("aac", None, 96000, "hexagonal"),
        ("libopus", b"dOps", 16000, "stereo"),
        ("flac", b"dfLa", 192000, "5.1"),
        ("alac", b"alac", 88200, "stereo"),
        ("ac3", b"dac3", 32000, "5.1"),
        ("eac3", b"dec3", 44100, "quad"),
    ],
)
def test_a_configuration_gives_ffmpegs_rate_and_channels_and_may_be_cut(codec, box, rate, layout, tmp_path):
    path = encode(tmp_path / "a.mp4", AudioSpec(codec, 5000, rate=rate, layout=layout))
    sound, (frame,) = st.open(path).audio.description, packets_and_frames(path)[0][1]
    config, read = configuration(path, box) if box else sound.extradata, CONFIG_READERS[sound.codec]
    expected = {"sample_rate": frame.sample_rate, "num_channels": frame.layout.nb_channels}
    assert expected.items() <= read(config).items()
    assert read(config).get("block_samples", frame.samples) == frame.samples
    for size in range(len(config)):
        with suppress(ValueError, IndexError, struct.error):  # These are the errors that opening expects.
            assert expected.items() <= read(config[:size]).items()


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        pytest.param("00010 0011 0010 100", (48000, 2, 960, False), id="short frames"),
        pytest.param(f"00010 1111 {37800:024b} 0001 000", (37800, 1, 1024, False), id="a rate with no index"),
        pytest.param("00010 0110 0010 000", (24000, 2, 1024, True), id="may hide SBR"),
        pytest.param("00010 0110 0010 000 01010110111 00101 0", (24000, 2, 1024, False), id="denies SBR"),
        pytest.param("00010 0110 0010 000 01010110111 00101 1 0011", (48000, 2, 2048, True), id="SBR last"),
        pytest.param("00101 0111 0010 0100 00010 000", (44100, 2, 2048, True), id="SBR first"),
        pytest.param("11101 0110 0001 0011 00010 000", (48000, 2, 2048, True), id="parametric stereo"),
        pytest.param("10111 0011 0001 0", (48000, 1, 512, False), id="low delay"),
        pytest.param("11111 000111 0100 0010 1", (44100, 2, 480, False), id="enhanced low delay"),
        pytest.param("11111 001010 0011 0010 00011 100", (48000, 2, 4096, None), id="USAC"),
    ],
)
def test_aac_configurations_that_ffmpegs_encoder_does_not_write(config, expected):
    found = CONFIG_READERS["aac"](packed(config))
    assert tuple(map(found.get, ("sample_rate", "num_channels", "block_samples", "needs_probe"))) == expected
