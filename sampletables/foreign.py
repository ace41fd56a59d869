"""Formats that we do not read, each with the FFmpeg line that turns it into one that we do."""

import os
import re
import shlex

from sampletables.errors import UnsupportedError
from sampletables.formats import format_names
from sampletables.stores.locations import is_url

_REMUX = "-c copy", ".mp4"
_REMUX_AUDIO = "-vn -c copy", ".mp4"
_ENCODE = "-c:v libx264 -c:a aac", ".mp4"
_TO_WAV = "-c:a pcm_s24le", ".wav"

_SIGNATURES = (
    # MP4 muxers refuse VP8, so it alone must be encoded again.
    (rb"\x1a\x45\xdf\xa3.*V_VP8", "a WebM file", _ENCODE),
    (rb"\x1a\x45\xdf\xa3.{0,64}webm", "a WebM file", _REMUX),
    (rb"\x1a\x45\xdf\xa3", "a Matroska (MKV or WebM) file", _REMUX),
    (rb"RIFF....AVI ", "an AVI file", _ENCODE),
    (rb"OggS.*\x80theora", "an Ogg file", _ENCODE),
    (rb"OggS", "an Ogg file", _REMUX_AUDIO),
    (rb"fLaC|ID3.*fLaC[\0\x80]", "a FLAC file", _TO_WAV),
    (rb"\xff[\xf0\xf1\xf8\xf9]", "a bare AAC (ADTS) file", _REMUX_AUDIO),
    (rb"ID3|\xff[\xe2\xe3\xf2-\xf5\xfa-\xfd]", "an MP3 file", _REMUX_AUDIO),
    (rb"FORM....AIF[FC]", "an AIFF file", _TO_WAV),
    (rb"caff", "a CAF file", _TO_WAV),
    (rb"NIST_1A", "a NIST SPHERE file", _TO_WAV),
    (rb"\.snd", "a Sun AU file", _TO_WAV),
    (rb"FLV\x01", "an FLV file", _REMUX),
    (rb"(G.{187}){3}|(....G.{187}){3}", "an MPEG transport stream", _REMUX),
    (rb"\0\0\x01\xba", "an MPEG program stream", _REMUX),
    (rb"\x30\x26\xb2\x75", "an ASF (WMV or WMA) file", _ENCODE),
    (rb"GIF8[79]a", "a GIF file", _ENCODE),
)


def refuse_foreign(name: str, head: bytes) -> None:
    """Raise if `head` starts a format that we know by name."""
    for pattern, what, (options, suffix) in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            # Without a leading "./", FFmpeg would read "-x" as an option and "x:y" as a protocol.
            local = os.path.basename(name) if is_url(name) else name
            local = os.path.join(".", local) if local.startswith("-") or ":" in local else local
            path = name if is_url(name) else local
            stem, old_suffix = os.path.splitext(local)
            output = stem + ("-converted" if old_suffix.lower() == suffix else "") + suffix
            line = f"ffmpeg -i {shlex.quote(path)} {options} {shlex.quote(output)}"
            raise UnsupportedError(f"{name}: this is {what}, not {format_names()}; convert it with: {line}")
