"""Output files that appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sampletables import system
from sampletables.stores.locations import require_local

StrPath = str | os.PathLike[str]
#: What long work calls with (done, total).
OnProgress = Callable[[int, int], object]


@contextmanager
def atomic_output(path: StrPath, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file beside `path`; on success sync it and rename it to `path`."""
    require_local(path)
    target = Path(os.path.realpath(path))
    if target.exists():
        if not target.is_file():
            raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
        if not overwrite:
            raise FileExistsError(errno.EEXIST, "File exists", os.fspath(path))
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.part")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            system.sync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary)
        if not overwrite and target.exists():
            raise FileExistsError(errno.EEXIST, "File exists", os.fspath(path))
        system.replace(temporary, target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)
