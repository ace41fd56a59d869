"""What a scan is asked to index, and how a stored path leads to a file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.pipeline.corpus import schema
from sampletables.pipeline.corpus.packed import Packed
from sampletables.stores.locations import (
    Access,
    access_of,
    as_location,
    is_url,
    is_web,
    plain_spelling,
    shard_splits,
    web_spelling,
    with_access,
)

UNWRITTEN = "unwritten://"
"""Starts the path of an item that is a `Media` in memory."""


class Request(NamedTuple):
    """One item, or a tar shard of many. `features` is a range of a feature file's frames."""

    path: str
    key: str | None = None
    start: float | None = None
    end: float | None = None
    features: range | None = None


@dataclass(frozen=True)
class Listing:
    """Paths are relative to `root` where they lie under it. `columns` have a value for each request."""

    root: str
    requests: Sequence[Request]
    columns: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    # The credentials of web URLs, which the paths are without.
    access: dict[str, Access] = field(default_factory=dict)
    unwritten: dict[str, Media] = field(default_factory=dict)
    set_aside: list[tuple[str, str]] = field(default_factory=list)
    # A script list names feature files, whatever their suffixes.
    features_only: bool = False

    @classmethod
    def under(
        cls, root: str, requests: Iterable[Request], columns: dict[str, pa.ChunkedArray] | None = None
    ) -> "Listing":
        root = absolute(as_location(root))
        prefix, accesses = os.path.join(root, ""), root_access(root)

        def stored(request: Request) -> Request:
            given = as_location(request.path) if is_url(request.path) else os.path.normpath(request.path)
            path = str(given).removeprefix(prefix)
            if any(access := access_of(given)) and accesses.setdefault(str(given), access) != access:
                raise UnsupportedError(
                    f"{given}: is listed with two queries or passwords; a corpus stores neither, since they "
                    "may be credentials, so each file needs a path of its own"
                )
            return Request(path, *request[1:])

        return cls(str(root), Packed(map(stored, requests)), columns or {}, accesses)


def root_access(root: str) -> dict[str, Access]:
    """The credentials of a root serve every file under it that has none of its own."""
    return {str(root): access_of(root)} if any(access_of(root)) else {}


def absolute(path: str) -> str:
    if is_url(path):
        return with_access(path.rstrip("/"), access_of(path))
    return os.path.abspath(path)


def common_root(folders: Sequence[str]) -> str:
    """The deepest folder above all the local ones, or if there is none, above the first store's prefixes."""
    if local := [folder for folder in folders if not is_url(folder)]:
        return os.path.commonpath(local)
    if not folders:
        return ""
    origin = split_origin(folders[0])[0]
    paths = [path for its, path in map(split_origin, folders) if its == origin]
    return origin + os.path.commonpath(paths).rstrip("/")


def split_origin(url: str) -> tuple[str, str]:
    """The scheme with the host or bucket, and the absolute path after them."""
    *origin, path = (url + "/").split("/", 3)
    return "/".join(origin), "/" + path.rstrip("/")


def locate(root: str, path: str, access: Mapping[str, Access] | None = None) -> str:
    """What to open for a stored path. `access` has the credentials of some files, shards and roots."""
    location = path if path.startswith("/") or is_url(path) else f"{root.rstrip('/')}/{path}"
    if not access:
        return location
    holders = [location, *(shard for shard, _ in shard_splits(location)), *[root] * (location != path)]
    return with_access(location, next(filter(None, map(access.get, holders)), None))


def respelled(table: pa.Table, old_root: str, new_root: str) -> pa.Table:
    """The items of a corpus that was copied to or from a web server, with their paths spelled for there.

    Under a web root a path is part of a URL, so "a%20b" is the file "a b". Elsewhere it is the name itself.
    """
    if is_web(old_root) == is_web(new_root):
        return table
    for name in schema.source_columns(table):
        source = respelled(schema.source_table(table[name]), old_root, new_root)
        table = schema.with_column(table, name, schema.source_column(source))
    if not pc.any(pc.match_substring_regex(table["path"], "[%?]")).as_py():
        return table
    spell = web_spelling if is_web(new_root) else plain_spelling

    def respell(path: str | None, tar_offset: int | None) -> str | None:
        if path is None or path.startswith("/") or is_url(path):
            return path
        # The name of a member is looked up in its shard, and never sent to a server.
        file = shard_splits(path)[0][0] if tar_offset else path
        return spell(file) + path[len(file) :]

    paths = map(respell, table["path"].to_pylist(), table["tar_offset"].to_pylist())
    return schema.with_column(table, "path", pa.array(paths, pa.string()))
