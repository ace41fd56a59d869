"""What we know of codecs without asking FFmpeg: one row each, under FFmpeg's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Codec:
    name: str
    #: Sample entry codes, separated by commas.
    fourccs: str = ""
    #: MPEG-4 object type indications, as `esds` gives them.
    object_types: tuple[int, ...] = ()
    #: The sample entry's child that holds the decoder's configuration.
    config_box: bytes = b""
    #: FFmpeg's decoder, where it is not called `name`.
    decoder: str = ""
    options: tuple[tuple[str, str], ...] = ()
    #: Audio: packets to decode and drop before the first wanted one, and at least this many seconds.
    preroll_packets: int = 0
    preroll_seconds: float = 0
    #: Audio whose packets may keep this many bytes of their data in the packets before them.
    reservoir_bytes: int = 0
    #: Audio whose decoder gives nothing until it meets one of the packets that configure it.
    waits: bool = False
    #: Audio that is only known to come out right when it is decoded from its first packet on.
    from_start: bool = False
    #: Audio whose packets all decode to the same length.
    even: bool = False
    #: Audio whose state never settles: every read restarts the decoder at multiples of this many
    #: packets, so that windows and full reads agree.
    restart_packets: int = 0
    #: Audio whose decoder may hold some samples back until the next packet.
    delays: bool = False
    #: Audio that FFmpeg's usual decoder, which gives integers, cuts off at full scale.
    clips: bool = False
    #: Audio whose first packet only primes the decoder.
    first_is_silent: bool = False
    #: Audio whose packets decode alike, and faster, when several are handed over as one.
    joins: bool = False


#: Cool Edit stores 32-bit floats on the scale of 16- or 24-bit integers. These are their full scales.
SCALED_FLOATS = {"pcm_f16le": 2**15, "pcm_f24le": 2**23}

_XDCAM = ",".join(f"xdv{c}" for c in "123456789abcdef") + ",xd54,xd55,xd59,xd5a,xd5b,xd5c,xd5d,xd5e,xd5f"
_HDV = ",".join(f"hdv{c}" for c in "123456789a")
# AC-3 fills empty bands with noise; this seeds it from the packet instead of from the history.
_AC3_OPTIONS = (("cons_noisegen", "1"),)

_VIDEO = (
    Codec("h264", "avc1,avc2,avc3,avc4,dva1,dvav", (0x21,), b"avcC"),
    Codec("hevc", "hvc1,hev1,dvh1,dvhe", (0x23,), b"hvcC"),
    Codec("av1", "av01", (), b"av1C", decoder="libdav1d", options=(("max_frame_delay", "1"),)),
    Codec("vp9", "vp09", (0xB1,)),
    Codec("vp8", "vp08"),
    Codec("mpeg4", "mp4v,DIVX,XVID,3IV2", (0x20,)),
    Codec(
        "mpeg2video",
        f"m2v1,mp2v,xdhd,xdh2,mx3n,mx3p,mx4n,mx4p,mx5n,mx5p,{_XDCAM},{_HDV}",
        (*range(0x60, 0x66),),
    ),
    Codec("mpeg1video", "m1v ,m1v1,mpeg", (0x6A,)),
    Codec("h263", "s263,h263,H263"),
    Codec("mjpeg", "jpeg,mjpa,AVDJ,dmb1", (0x6C,)),
    Codec("png", "png ", (0x6D,)),
    Codec("prores", "apco,apcs,apcn,apch,ap4h,ap4x"),
)
_AUDIO = (
    Codec("aac", "mp4a", (0x40, 0x66, 0x67, 0x68), preroll_packets=1, joins=True, even=True),
    Codec("mp4als", decoder="als"),
    Codec(
        "mp3",
        ".mp3,mp3 ,ms\0U",
        (0x69, 0x6B),
        decoder="mp3float",
        preroll_packets=2,
        reservoir_bytes=511,
        joins=True,
    ),
    Codec("mp2", ".mp2,ms\0P", decoder="mp2float", preroll_packets=2, clips=True),
    Codec("opus", "Opus", (0xAD,), b"dOps", preroll_packets=1, preroll_seconds=0.64, delays=True),
    Codec("vorbis", "", (0xDD,), preroll_packets=2, first_is_silent=True),
    Codec("flac", "fLaC", (), b"dfLa", joins=True),
    Codec("alac", "alac", (), b"alac"),
    Codec("ac3", "ac-3,sac3", (0xA5,), b"dac3", options=_AC3_OPTIONS, preroll_packets=1, even=True),
    Codec("eac3", "ec-3", (0xA6,), b"dec3", options=_AC3_OPTIONS, preroll_packets=1),
    Codec("amr_nb", "samr", decoder="amrnb", preroll_seconds=2, restart_packets=3000),
    Codec("amr_wb", "sawb", decoder="amrwb", preroll_seconds=2, restart_packets=3000),
    Codec("adpcm_ima_qt", "ima4", restart_packets=8192),
    Codec("adpcm_ima_wav", "ms\0\x11"),
    Codec("adpcm_ms", "ms\0\x02"),
    Codec("gsm_ms", preroll_seconds=2, restart_packets=3000),
    Codec("pcm_alaw", "alaw"),
    Codec("pcm_mulaw", "ulaw"),
    Codec("pcm_u8"),
    Codec("pcm_s8"),
    *(Codec(f"pcm_{kind}{bits}{order}") for kind in "su" for bits in (16, 24, 32) for order in ("le", "be")),
    *(Codec(f"pcm_{form}{order}") for form in ("s64", "f32", "f64") for order in ("le", "be")),
    *(Codec(name) for name in SCALED_FLOATS),
)
# FFmpeg describes these, as it does any codec with no row. All that we know is where decoding may start.
_SEEKABLE_AUDIO = (
    Codec("aac_latm", preroll_packets=48, waits=True, even=True),
    Codec("dts", preroll_seconds=2, even=True),
    Codec("truehd", waits=True, even=True),
    Codec("mlp", waits=True, even=True),
    Codec("mp1", decoder="mp1float", preroll_packets=2, clips=True, even=True),
    Codec("speex", preroll_seconds=2, restart_packets=3000),
    Codec("wavpack", preroll_packets=1),  # Its one-bit mode has a filter that spans packets.
    Codec("tta"),
    Codec("adpcm_swf"),
    Codec("s302m"),
    *(Codec(f"pcm_{form}") for form in ("bluray", "vidc", "s24daud")),
    *(Codec(f"pcm_{form}_planar") for form in ("s8", "s16le", "s16be", "s24le", "s32le")),
)
_ROWS = _VIDEO + _AUDIO

VIDEO_CODECS = frozenset(codec.name for codec in _VIDEO)
CODECS = {codec.name: codec for codec in _ROWS}
BY_FOURCC = {fourcc: codec for codec in _ROWS for fourcc in codec.fourccs.split(",") if fourcc}
BY_OBJECT_TYPE = {number: codec for codec in _ROWS for number in codec.object_types}

_ALL_ROWS = CODECS | {codec.name: codec for codec in _SEEKABLE_AUDIO}
_UNKNOWN = Codec("", from_start=True)


def silent_byte(codec: str) -> bytes:
    """The byte that silence in a form of PCM repeats. A-law has no zero, so that is its quietest value."""
    return {"pcm_u8": b"\x80", "pcm_mulaw": b"\xff", "pcm_alaw": b"\xd5"}.get(codec, b"\0")


def codec_row(name: str) -> Codec:
    """How to decode any codec. One that we know nothing of is decoded from the start."""
    return _ALL_ROWS.get(name, _UNKNOWN)
