"""HE-AAC can double the rate and make mono stereo with no sign in its header: one packet tells."""

import dataclasses

import av

from sampletables.bitstream.audio_config import SLOW_AAC_PREROLL_PACKETS
from sampletables.description import Description
from sampletables.pipeline.decode.codec import make_packet, open_codec
from sampletables.track import Track


def probe_aac(track: Track) -> Description:
    """The description of the decoder's output. If the packet is damaged the header stands."""
    description = track.description
    start, stop = track.table.byte_range(0)
    try:
        frames = open_codec(description).decode(make_packet(track.source.read(start, stop - start)))
    except (av.FFmpegError, ValueError):
        return description
    if not frames:
        return description
    doubled = frames[0].sample_rate > description.sample_rate
    return dataclasses.replace(
        description,
        sample_rate=frames[0].sample_rate,
        num_channels=frames[0].layout.nb_channels,
        block_samples=frames[0].samples,
        preroll_packets=SLOW_AAC_PREROLL_PACKETS if doubled else description.preroll_packets,
        needs_probe=False,
    )
