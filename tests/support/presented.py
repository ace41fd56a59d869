"""What a file presents, in forms that tests compare."""

import numpy as np

import sampletables as st
from sampletables.pipeline import AudioDecoder, VideoDecoder
from sampletables.pipeline.decode.verify import verify_file
from tests.support import oracle
from tests.support.paths import CASES
from tests.support.signals import read_barcode


def case(name):
    return st.open(CASES / name)


def written(media, folder, name="out.mp4", **options):
    st.mp4.write(folder / name, media, **options)
    return folder / name


def barcodes(source):
    decoder = VideoDecoder(source)
    return [read_barcode(oracle.as_stored(frame, decoder.track.orientation)) for frame in decoder]


def sound(source):
    return AudioDecoder(source).get_all_samples().data


def findings(source):
    return [problem.code for problem in verify_file(source, deep=True).findings]


def outline(media, durations=True):
    """Each track's times and counts, and which packets its frames are."""
    tracks = []
    for track in media.tracks:
        facts = {"id": track.id, "codec": track.codec, "start": track.start}
        facts["duration"] = track.duration if durations else None
        if track.kind == "video":
            facts["sizes"] = track.table.sizes[track.frames.samples].tolist()
            facts["seconds"] = np.round(track.frames.seconds, 7).tolist()
        if track.kind == "audio":
            facts["samples"] = track.num_samples
        tracks.append(facts)
    return tracks
