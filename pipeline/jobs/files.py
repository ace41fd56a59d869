"""The files and shards that a job verifies or rewrites, in groups."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sampletables.atomic import StrPath
from sampletables.errors import UnsupportedError
from sampletables.formats import format_names, readable_suffixes
from sampletables.pipeline.corpus.corpus import Corpus
from sampletables.pipeline.corpus.finding import find, is_listing_file, suffix_of
from sampletables.pipeline.corpus.index import is_index
from sampletables.pipeline.corpus.request import Listing, Request, locate
from sampletables.pipeline.corpus.scanning import spans_of
from sampletables.stores.locations import as_location, is_shard, is_url

Files = StrPath | Iterable[StrPath] | Corpus

# Few files make a part each, so that a handful of long ones still keeps every worker busy.
_PARTS_WANTED, _MOST_FILES = 256, 128


class Entry(NamedTuple):
    """`path` is from the listing's root, and `name` is as the user would write it.

    A folder that could not be listed is an entry too, with the `obstacle`, so that it gets reported.
    """

    location: str
    path: str
    name: str = ""
    obstacle: str = ""


def list_files(files: Files, root: StrPath | None, without: str | None = None) -> list[list[Entry]]:
    """Each file once; a shard is a group of its own. `without` is an output folder, which holds no input."""
    if isinstance(files, Corpus):
        given, listing = [files.root], _listing_of(files)
    else:
        given = [
            as_location(source) for source in ([files] if isinstance(files, str | os.PathLike) else files)
        ]
        listing = _find(given, root)
    paths = dict.fromkeys(request.path for request in listing.requests)
    entries = [Entry(locate(listing.root, path, listing.access), path) for path in paths]
    if without is not None:
        if not is_url(listing.root) and os.path.realpath(without) == os.path.realpath(listing.root):
            raise ValueError(f"{without}: is the folder that the files are in; give another for the output")
        if without.startswith(listing.root + "/"):
            entries = [entry for entry in entries if not entry.location.startswith(without + "/")]
    entries += [Entry(locate(listing.root, path), path, obstacle=why) for path, why in listing.set_aside]
    if not entries:
        raise UnsupportedError(
            f"{', '.join(given[:3]) or 'the list'}: there are no {format_names()} files under it"
        )
    relative = not any(map(os.path.isabs, given))
    entries = [entry._replace(name=_name(entry.location, relative)) for entry in entries]
    most = min(len(entries) // _PARTS_WANTED + 1, _MOST_FILES)
    spans = spans_of(replace(listing, requests=[Request(entry.path) for entry in entries]), most)
    return [entries[span.start : span.stop] for span in spans]


def _find(sources: list[str], root: StrPath | None) -> Listing:
    if len(sources) == 1 and is_index(sources[0]):
        return _listing_of(Corpus.load(sources[0], root=root))
    # In a list, a file that is missing or unreadable is reported like any other bad file.
    return find(sources[0] if len(sources) == 1 and is_listing_file(sources[0]) else sources, root, _readable)


def _listing_of(corpus: Corpus) -> Listing:
    """Sorted, which keeps the members of a shard together."""
    if corpus._catalog.unwritten:
        raise ValueError("a job cannot take an edit that is not written; store it first")
    paths = sorted(corpus.table["path"].unique().to_pylist())
    return Listing(corpus.root, [Request(path) for path in paths], access=dict(corpus._catalog.access))


def _readable(files: Sequence[str], set_aside: list[tuple[str, str]]) -> list[str]:
    readable = readable_suffixes()
    return [file for file in files if suffix_of(file) in readable or is_shard(file)]


def _name(location: str, relative: bool) -> str:
    return os.path.relpath(location) if relative and not is_url(location) else str(location)
