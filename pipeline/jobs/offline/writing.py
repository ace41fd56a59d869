"""One item's output files, which grow a chunk at a time under hidden names and appear when complete."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sampletables.atomic import atomic_output
from sampletables.pipeline.corpus.htk import htk_header
from sampletables.pipeline.streams.chain import Array


class WriteError(Exception):
    """Tells a failed write, which may be retried, from an `OSError` of the model or of reading."""

    def __init__(self, item: int, error: OSError) -> None:
        self.item, self.error = item, error


class _Abandoned(Exception):
    """Thrown into `atomic_output` to make it drop its file."""


class ItemFiles:
    """`paths` has the files to write, by output; the suffix gives the format. It must be closed."""

    def __init__(self, item: int, paths: Mapping[str, Path], frames: int, period_seconds: float) -> None:
        self.item, self.written = item, 0
        #: By output, the first frame that holds a NaN or an infinity.
        self.non_finite: dict[str, int] = {}
        self._paths, self._frames, self._period_seconds = paths, frames, period_seconds
        self._files: dict[str, BinaryIO] = {}
        self._stack = ExitStack()

    @property
    def complete(self) -> bool:
        return self.written == self._frames

    def append(self, outputs: Mapping[str, Array]) -> None:
        for name, path in self._paths.items():
            values = outputs[name]
            if path.suffix == ".htk":
                with np.errstate(over="ignore"):
                    values = values.reshape(len(values), math.prod(values.shape[1:])).astype(">f4")
            finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
            if not finite.all():
                self.non_finite.setdefault(name, self.written + int(np.argmin(finite)))
            with self._writing():
                if name not in self._files:
                    self._files[name] = self._open(path, values)
                self._files[name].write(values.tobytes())
        self.written += len(next(iter(outputs.values())))

    def publish(self) -> None:
        with self._writing():
            self._stack.close()

    def close(self) -> None:
        """Drop whatever has not been published."""
        with suppress(_Abandoned, OSError), self._stack:
            raise _Abandoned

    def _open(self, path: Path, first: Array) -> BinaryIO:
        if Path(os.path.realpath(path)) != path:
            raise ValueError(f"{path}: a link leads this elsewhere; remove it, or choose another folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        file, shape = self._stack.enter_context(atomic_output(path)), (self._frames, *first.shape[1:])
        if path.suffix == ".htk":
            file.write(htk_header(shape, self._period_seconds))
        else:
            header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        return file

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = os.path.commonpath(list(self._paths.values()))
            raise WriteError(self.item, error) from error
