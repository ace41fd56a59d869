"""`Writer`: record arrays into a WAV file, a binary file or a pipe."""

import io
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, Self

import numpy as np
from numpy.typing import ArrayLike

from sampletables.atomic import StrPath
from sampletables.description import Description
from sampletables.errors import UnsupportedError
from sampletables.rows import Array
from sampletables.stores.locations import require_local
from sampletables.wav.encodings import ENCODINGS, Encoded, build_fmt, encode_frames, to_integers
from sampletables.wav.existing_file import examine, make_room_for_ds64
from sampletables.wav.fmt import FLOAT, PCM, describe, parse_fmt
from sampletables.wav.forms import RIFF
from sampletables.wav.growing_file import GrowingFile, can_rewind

if TYPE_CHECKING:
    from sampletables.wav.adpcm import BlockQueue

# A long array is converted this many values at a time, which bounds the memory that it takes.
_PIECE_VALUES = 1 << 20


class Writer:
    """Records arrays as a WAV file. Use it in a `with` block, or call `close`.

    It writes straight to `dst`, so a recording that is killed keeps all that was flushed. Past 4 GiB the file
    becomes RF64. After a failure, the writer keeps the audio that was stored whole, and closes.

    Args:
        dst: A local path, or a binary file or pipe, which is left open.
        sample_rate: Audio samples a second. A new file needs it.
        num_channels: For a new file, 1 by default. ADPCM allows 1 or 2.
        encoding: `pcm8`, `pcm16` (a new file's default), `pcm24`, `pcm32`, `float32`, `float64`, `alaw`,
            `mulaw`, `ima_adpcm` or `ms_adpcm`.
        append: Continue the file if it exists. Settings that are left out are then the file's, and those
            that are given must match it.
        overwrite: Whether an existing file may be replaced, when not appending.

    Attributes:
        sample_rate: The file's audio samples a second.
        num_channels: Its number of channels.
        encoding: The name of its encoding.

    Raises:
        TypeError: A new file is given no `sample_rate`.
        ValueError: A setting is impossible or differs from the file's, or `dst` cannot be read and sought
            for appending.
        UnsupportedError: The existing file needs repair or has a codec that we do not write, or `dst` is a
            URL.
        FileExistsError: `dst` exists, and neither `overwrite` nor `append` is true.
    """

    sample_rate: int
    num_channels: int
    encoding: str

    def __init__(
        self,
        dst: StrPath | BinaryIO,
        *,
        sample_rate: int | None = None,
        num_channels: int | None = None,
        encoding: str | None = None,
        append: bool = False,
        overwrite: bool = True,
    ) -> None:
        self._path: str | None = None
        self._closed = False
        if isinstance(dst, str | os.PathLike):
            self._name, self._path = os.fspath(dst), os.path.abspath(dst)
            resume = append and os.path.isfile(dst) and os.path.getsize(dst) > 0
        else:
            self._name = name if isinstance(name := getattr(dst, "name", None), str) else "<file>"
            if append and not (can_rewind(dst) and dst.readable()):
                raise ValueError(f'{self._name}: appending needs a path, or a file opened with mode "r+b"')
            resume = append and dst.seek(0, os.SEEK_END) > 0
        # The settings are checked before an old file is replaced.
        fmt = b"" if resume else self._configure(sample_rate, num_channels, encoding)
        mode = "r+b" if resume else "wb" if overwrite or append else "xb"
        self._file = _open(dst, mode) if isinstance(dst, str | os.PathLike) else dst
        with self._closing_on_failure(salvage=False):
            if resume:
                self._resume({"sample_rate": sample_rate, "num_channels": num_channels, "encoding": encoding})
            else:
                self._start(fmt)

    def _configure(self, sample_rate: int | None, num_channels: int | None, encoding: str | None) -> bytes:
        if sample_rate is None:
            raise TypeError(f"{self._name}: a new file needs a sample_rate")
        self.sample_rate = operator.index(sample_rate)
        self.num_channels = 1 if num_channels is None else operator.index(num_channels)
        self.encoding = "pcm16" if encoding is None else encoding
        return build_fmt(self.encoding, self.sample_rate, self.num_channels)

    def _start(self, fmt: bytes) -> None:
        self._entry = describe(parse_fmt(fmt, RIFF, self._name), fmt, RIFF, self._name)
        self._blocks = _queue_for(self._entry)
        self._output = GrowingFile.create(self._file, fmt, has_fact=ENCODINGS[self.encoding].tag != PCM)

    def _resume(self, settings: dict[str, object]) -> None:
        found = examine(self._file, self._name)
        self._output, self._entry, self.encoding = found.output, found.entry, found.encoding
        self.sample_rate, self.num_channels = found.entry.sample_rate, found.entry.num_channels
        for name, given in settings.items():
            if given not in (None, own := getattr(self, name)):
                raise ValueError(f"{self._name}: cannot append with {name}={given!r}: the file's is {own!r}")
        kept = found.output.num_samples % found.entry.block_samples
        self._blocks = _queue_for(found.entry, found.open_block, kept)
        for chunk in found.summaries:
            self._output.write_at(chunk.offset, self._output.form.code("JUNK"))
        self._output.take_over()

    @property
    def num_samples(self) -> int:
        """Audio samples per channel so far, with those that the file had before."""
        return self._output.num_samples + (self._blocks.num_waiting if self._blocks else 0)

    def write(self, samples: ArrayLike) -> None:
        """Add audio to the end. An array that is refused writes nothing.

        Full scale is -1 to 1 for floats, and the type's whole range for integers. An integer encoding rounds
        to the nearest value, ties to even, and clips.

        Args:
            samples: An array of (channels, samples), or of (samples,) for one channel.

        Raises:
            TypeError: The values are neither floats nor integers of 8, 16 or 32 bits.
            ValueError: The shape is wrong, the encoding cannot store its NaN, or the writer is closed.
            UnsupportedError: An existing file would pass 4 GiB, and cannot become RF64.
            OSError: Writing failed.
        """
        self._require_open()
        array = self._checked(np.asarray(samples))
        step = max(_PIECE_VALUES // self.num_channels, 1)
        with self._closing_on_failure():
            for at in range(0, array.shape[1], step):
                self._store(self._encode(array[:, at : at + step]))

    def flush(self) -> None:
        """Bring the sizes and `fact` up to date, and sync. ADPCM holds back a block that is not full.

        Raises:
            ValueError: The writer is closed.
            OSError: Writing failed.
        """
        self._require_open()
        with self._closing_on_failure():
            self._output.update()

    def close(self) -> None:
        """Store what is held back, and finish and sync the file. Closing again does nothing.

        Raises:
            OSError: Writing failed.
        """
        if self._closed:
            return
        with self._closing_on_failure():
            if self._blocks is not None:
                self._store(self._blocks.finish())
            self._output.update()
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise ValueError(f"{self._name}: the writer is closed")

    def _checked(self, array: Array) -> Array:
        if array.dtype.kind not in "fiu" or (array.dtype.kind != "f" and array.itemsize > 4):
            raise TypeError(
                f"{self._name}: the full scale of {array.dtype} samples is unclear; "
                "give floats from -1 to 1, or integers of 8, 16 or 32 bits"
            )
        shape, array = array.shape, array[None] if array.ndim == 1 else array
        if array.ndim != 2 or len(array) != self.num_channels:
            hint = "; transpose it" if shape[1:] == (self.num_channels,) else ""
            raise ValueError(
                f"{self._name}: expected an array of shape ({self.num_channels}, samples), not {shape}{hint}"
            )
        to_integer = array.dtype.kind == "f" and ENCODINGS[self.encoding].tag != FLOAT
        if to_integer and array.size and np.isnan(array.min()):
            raise ValueError(f"{self._name}: the samples hold NaN, which {self.encoding} cannot store")
        return array

    def _encode(self, samples: Array) -> Encoded:
        if self._blocks is not None:
            return self._blocks.add(to_integers(samples, 16))
        encoding, valid_bits = ENCODINGS[self.encoding], self._entry.bits_per_sample
        return Encoded(
            encode_frames(samples, encoding, valid_bits, self._output.form.order), samples.shape[1]
        )

    def _store(self, encoded: Encoded) -> None:
        if not encoded.audio:
            return
        if not self._output.has_room_for(len(encoded.audio) - encoded.replacing_bytes):
            self._make_room()
        self._output.append(*encoded)

    def _make_room(self) -> None:
        """Another program's file may have no spare chunk to become `ds64`. It is copied once, to get one."""
        if self._path is None or self._output.form != RIFF:
            raise UnsupportedError(
                f"{self._name}: this {self._output.form.name} file cannot grow past 4 GiB; start a new file"
            )
        self._output.update()
        self._file.close()  # Windows would not replace an open file.
        make_room_for_ds64(self._path)
        self._file = _open(self._path, "r+b")
        self._output = examine(self._file, self._name).output

    @contextmanager
    def _closing_on_failure(self, salvage: bool = True) -> Iterator[None]:
        """After a failure, audio could only go on with a hole in it. So keep what is whole, and close."""
        try:
            yield
        except BaseException as error:
            if salvage and not self._closed:
                with suppress(OSError, ValueError):
                    self._output.update()
            with suppress(OSError):
                self._release()
            if isinstance(error, OSError) and error.errno and error.filename is None:
                error.filename = self._name
            raise

    def _release(self) -> None:
        self._closed = True
        if self._path is not None:
            self._file.close()


def _queue_for(entry: Description, open_block: bytes = b"", kept: int = 0) -> "BlockQueue | None":
    if entry.is_pcm:
        return None
    from sampletables.wav.adpcm import BlockQueue  # Recording PCM does not load FFmpeg.

    return BlockQueue(entry, open_block, kept)


def _open(path: StrPath, mode: str) -> BinaryIO:
    """Unbuffered, so that a failure shows in the call that caused it."""
    require_local(path)
    return io.FileIO(path, mode)
