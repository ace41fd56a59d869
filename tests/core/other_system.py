"""A program that gives Python the calls of another system, does the three jobs, and prints what came out.

Run as `python -m tests.core.other_system SYSTEM CASES FOLDER`. The package is imported only after the change.
"""

import errno
import hashlib
import json
import mmap
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path


def hide(module, names):
    for name in names.split():
        with suppress(AttributeError):
            delattr(module, name)


def become_linux():
    pass


def become_macos():
    import fcntl

    hide(os, "posix_fadvise posix_fallocate fdatasync copy_file_range sched_getaffinity")
    fcntl.F_FULLFSYNC = 51  # Linux refuses it, as a network file system does on macOS.


def become_windows():
    hide(os, "pread preadv pwrite fork register_at_fork sendfile O_DIRECTORY O_NOFOLLOW")
    hide(os, "posix_fadvise posix_fallocate fdatasync copy_file_range sched_getaffinity")
    hide(mmap, "MADV_DONTNEED MAP_SHARED PROT_READ")
    sys.modules.update(fcntl=None, resource=None)
    os.O_BINARY, os.O_TEMPORARY = os.O_NOCTTY, 0  # The first does nothing to a file, but can be looked for.
    real_open, real_replace = os.open, os.replace

    def open_if_binary(path, flags, *rest, **options):
        assert flags & os.O_BINARY, f"{path} would be read as text"
        return real_open(path, flags, *rest, **options)

    def replace_if_closed(new, old):
        in_use = Path("/proc/self/maps").read_text().split()
        in_use += [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        if str(new) in in_use or str(old) in in_use:
            raise PermissionError(errno.EACCES, "Access is denied", str(new))
        real_replace(new, old)

    os.open, os.replace = open_if_binary, replace_if_closed


def digest(*pieces):
    return hashlib.sha256(b"".join(pieces)).hexdigest()


def count(cases):
    import sampletables as st

    film, sound = st.open(cases / "av_control.mp4"), st.open(cases / "w_control_s16.wav")
    offsets = range(0, film.video.source.size - 64, 7)
    with film.video.source.open() as reader, ThreadPoolExecutor(4) as threads:
        shared_reads = digest(*threads.map(lambda offset: reader.read(offset, 64), offsets))
    return [film.video.num_frames, film.audio.num_samples, sound.audio.num_samples, shared_reads]


def rewrite(cases, folder):
    import numpy as np

    import sampletables as st

    (film := folder / "film.mp4").write_bytes((cases / "av_control.mp4").read_bytes())
    st.mp4.write(folder / "fragments.mp4", st.open(film), fragment_seconds=0.5)
    st.mp4.write(film, st.mp4.trim(st.open(film), 0.2, 1.2))
    samples = (np.arange(8000) % 256).astype(np.int16)  # With the bytes that text mode would change.
    for name in ("recorded.wav", "appended.wav", "appended.wav"):
        with st.wav.Writer(folder / name, sample_rate=8000, append=True) as writer:
            writer.write(samples)
            writer.flush()
            writer.write(samples)
    with open(folder / "unwound.wav", "ab") as file, st.wav.Writer(file, sample_rate=8000) as writer:
        writer.write(samples)
    st.wav.write(folder / "recorded.wav", st.open(folder / "recorded.wav"))
    return {path.name: digest(path.read_bytes()) for path in folder.iterdir()}


def stream(folder):
    from sampletables.pipeline import Audio, ByCount, Corpus, Loader, Video

    index = folder / "index.arrow"
    Corpus.scan(folder / "*.mp4").save(index)
    films = Corpus.load(index)
    films.save(index)
    sounds = Corpus.scan(folder / "*.wav")
    loaders = {
        "video": Loader(films.split(frames=4), {"video": Video(4)}, batching=ByCount(2), seed=0, workers=3),
        "audio": Loader(sounds.split(seconds=0.25), {"audio": Audio()}, batching=ByCount(2), workers=3),
    }
    return {name: [digest(batch[name].tobytes()) for batch in loader] for name, loader in loaders.items()}


if __name__ == "__main__":
    system, cases, folder = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]).resolve()
    {"linux": become_linux, "macos": become_macos, "windows": become_windows}[system]()
    print(json.dumps({"count": count(cases), "rewrite": rewrite(cases, folder), "stream": stream(folder)}))
