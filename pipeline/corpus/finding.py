"""Turning a folder, prefix, pattern, list, manifest or script list into the files and shards to index."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sampletables.atomic import StrPath
from sampletables.formats import readable_suffixes
from sampletables.media import Media
from sampletables.pipeline.corpus.feature_files import FEATURE_SUFFIXES
from sampletables.pipeline.corpus.manifest import MANIFEST_SUFFIXES, list_manifest
from sampletables.pipeline.corpus.packed import Packed
from sampletables.pipeline.corpus.pools import map_locations
from sampletables.pipeline.corpus.request import UNWRITTEN, Listing, Request, absolute, common_root
from sampletables.pipeline.corpus.script import read_script
from sampletables.pipeline.corpus.stamp import checksum
from sampletables.pipeline.corpus.text import storable
from sampletables.pipeline.corpus.unread import UNREAD_SUFFIXES, why_file_is_unread
from sampletables.stores.listing import expand, fixed_folder, is_folder, is_pattern, walk
from sampletables.stores.locations import as_location, folder_of, is_shard, is_url
from sampletables.stores.resolve import status_of, whole_source
from sampletables.stores.tar import Archive

Scannable = StrPath | Media | Iterable[StrPath | Media]
#: Picks the files to use among those of a folder, and may note others as (path, reason).
Chooser = Callable[[Sequence[str], list[tuple[str, str]]], Iterable[str]]

SCRIPT_SUFFIX = ".scp"
# We read none of these, but a scan that sets them aside with the remedy beats one that omits them.
_FOREIGN_SUFFIXES = frozenset(
    {".webm", ".mkv", ".avi", ".ogg", ".ogv", ".opus", ".mp3", ".flac", ".aac", ".aif", ".aiff"}
)
_BESIDE_MEDIA = "lies beside media files, which may be its own, unpacked; to read it, name it as a source"


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def media_suffixes() -> frozenset[str]:
    """The suffixes of the files that a scan opens."""
    return readable_suffixes() | _FOREIGN_SUFFIXES


def is_listing_file(path: str) -> bool:
    """Whether the name is that of a manifest or script list."""
    return suffix_of(as_location(path)) in MANIFEST_SUFFIXES | {SCRIPT_SUFFIX}


def sources_of(source: Scannable) -> list[StrPath | Media]:
    return [source] if isinstance(source, str | os.PathLike | Media) else list(source)


def reusable(source: Scannable) -> Scannable:
    """The source in a form that can be passed over several times, as a generator cannot."""
    return source if isinstance(source, str | os.PathLike) else sources_of(source)


def _items_among(files: Sequence[str], set_aside: list[tuple[str, str]]) -> Iterable[str]:
    """Feature files that lie beside media or shards describe them, and are items only where there is none."""
    readable, media = readable_suffixes(), media_suffixes()
    unread_suffixes = UNREAD_SUFFIXES - readable
    unread = [file for file in files if suffix_of(file) in unread_suffixes]
    set_aside += zip(unread, map_locations(why_file_is_unread, unread), strict=True)
    shards = list(filter(is_shard, files))
    if any(suffix_of(file) in readable for file in files):
        set_aside += [(shard, _BESIDE_MEDIA) for shard in shards]
        shards = []
    has_media = shards or any(suffix_of(file) in media for file in files)
    suffixes = media if has_media else FEATURE_SUFFIXES
    return itertools.chain(shards, (file for file in files if suffix_of(file) in suffixes))


def find(source: Scannable, root: StrPath | None, choose: Chooser = _items_among) -> Listing:
    root = None if root is None else as_location(root)
    if not isinstance(source, str | os.PathLike):
        return _list_all(sources_of(source), root, choose)
    path = as_location(source)
    if is_pattern(path) or is_folder(path):
        return _list_all([path], root, choose)
    if not is_listing_file(path):
        _require_usable(path)
        return _list_all([path], root, choose)
    if suffix_of(path) != SCRIPT_SUFFIX:
        return list_manifest(path, root)
    requests = [Request(entry.path, entry.key, features=entry.frames) for entry in read_script(path)]
    return replace(Listing.under(root or folder_of(path), requests), features_only=True)


def _require_usable(path: str) -> None:
    """A mistyped source or a compressed shard is an error, not a corpus of one bad file."""
    if not is_shard(path):
        status_of(path)
        return
    with whole_source(path).open() as reader:
        next(Archive(reader).members(), None)


def _list_all(sources: Iterable[StrPath | Media], root: str | None, choose: Chooser) -> Listing:
    """Keeps the order of `sources`. Without a `root`, it is the deepest folder that holds them all."""
    paths: list[Iterable[str]] = []
    folders: dict[str, None] = {}
    unwritten: dict[str, Media] = {}
    unreadable: list[OSError] = []
    set_aside: list[tuple[str, str]] = []
    for source in sources:
        if isinstance(source, Media):
            unwritten[path := _unwritten_path(source)] = source
            paths.append([path])
            continue
        path = as_location(source)
        if is_pattern(path):
            folders[absolute(fixed_folder(path))] = None
            files = list(map(absolute, expand(path, unreadable)))
            # A pattern that ends in a suffix has chosen its files; one that ends in * also matches notes.
            paths.append(choose(files, set_aside) if path.endswith(("*", "/", "}")) else files)
        elif not (is_url(path) and _is_named_as_file(path)) and is_folder(path):
            folders[absolute(path)] = None
            paths.append(choose(Packed(walk(absolute(path), unreadable)), set_aside))
        else:
            paths.append([path := absolute(path)])
            folders[os.path.dirname(path)] = None
    listing = Listing.under(root or common_root(list(folders)), map(Request, itertools.chain(*paths)))
    set_aside += [(error.filename, error.strerror or "") for error in unreadable]
    prefix = os.path.join(listing.root, "")
    set_aside = [(storable(path.removeprefix(prefix).rstrip("/")), reason) for path, reason in set_aside]
    return replace(listing, unwritten=unwritten, set_aside=set_aside)


def _is_named_as_file(url: str) -> bool:
    """Spares a long list of URLs a request for each."""
    return suffix_of(url) in media_suffixes() or suffix_of(url) in FEATURE_SUFFIXES or is_shard(url)


def _unwritten_path(media: Media) -> str:
    """Names an edit by what it presents, so that the same edit gives the same corpus in every process."""
    digest = hashlib.blake2b(digest_size=8)
    for track in filter(None, (media.video, media.audio)):
        digest.update(f"{track.id} {track.timescale} {track.segments} {checksum(track.source)}".encode())
        for column in (track.table.rows.offsets, track.table.rows.durations, track.table.row_firsts):
            digest.update(column.astype("<i8").tobytes())
    return f"{UNWRITTEN}{digest.hexdigest()}/{os.path.basename(media.name)}"
