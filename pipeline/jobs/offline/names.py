"""Turning keys into file names that stay inside their folder and never coincide."""

import hashlib
import re

import pyarrow.compute as pc

from sampletables.pipeline.corpus.catalog import Catalog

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


class Names:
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
