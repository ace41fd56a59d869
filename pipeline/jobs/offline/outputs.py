"""The output files: names that stay inside their folder and never coincide, and writing one item's files."""

import hashlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow.compute as pc

from sampletables.atomic import atomic_output
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.feature_files import htk_header
from sampletables.rows import Array

# The escape itself, what some file system forbids, and a dot that would hide a file or climb out of a folder.
_UNSAFE = re.compile(r'[%\\/:*?"<>|\x00-\x1f\x7f]|^\.')
# A folder named like this could take the place of another key's file.
_LIKE_A_FILE = re.compile(r"\.(?=(npy|htk)\Z)", re.IGNORECASE)
# File systems allow 255 bytes, which must also hold a hash and a suffix.
_NAME_BYTES = 200


def escape(text: str) -> str:
    """`text` as one part of a path. Different texts give different names."""
    name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", text) or "%"
    if len(name.encode()) > _NAME_BYTES:
        return name.encode()[:_NAME_BYTES].decode(errors="ignore") + _mark(text)
    return name


def _mark(text: str) -> str:
    """No escape makes "%~", so a marked name equals no unmarked one."""
    return "%~" + hashlib.sha256(text.encode()).hexdigest()[:16]


class FileNames:
    """The file name of each key of a corpus, without a suffix. A key's slashes make folders."""

    def __init__(self, catalog: Catalog) -> None:
        keys = catalog.table["key"]
        counts = pc.value_counts(keys)
        if len(counts) < len(keys):
            key = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"]
            first, second = pc.indices_nonzero(pc.equal(keys, key))[:2].to_pylist()
            raise ValueError(
                f"{catalog.describe(first)} and {catalog.describe(second)} have one key, and would share "
                "their output files; give each item a key of its own"
            )
        # macOS and Windows take these for one name, and outputs get copied there.
        folded = pc.utf8_lower(pc.utf8_upper(pc.utf8_normalize(keys, "NFD")))
        counts = pc.value_counts(folded)
        shared = counts.filter(pc.greater(counts.field("counts"), 1)).field("values")
        self._alike = frozenset(keys.filter(pc.is_in(folded, shared)).to_pylist())

    def of(self, key: str) -> str:
        *folders, name = map(escape, key.split("/"))
        name += _mark(key) if key in self._alike else ""
        return "/".join([*(_LIKE_A_FILE.sub("%2E", folder) for folder in folders), name])


class WriteError(Exception):
    """Tells a failed write, which may be retried, from an `OSError` of the model or of reading."""

    def __init__(self, item: int, error: OSError) -> None:
        self.item, self.error = item, error


class _Abandoned(Exception):
    """Thrown into `atomic_output` to make it drop its file."""


class ItemFiles:
    """One item's files, which grow under hidden names and appear when complete. It must be closed.

    `paths` has the files to write, by output. The suffix gives the format.
    """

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
