"""Turning a folder, glob, list, manifest or script list into the items to index."""

import errno
import glob
import hashlib
import itertools
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePath

from sampletables.atomic import StrPath
from sampletables.media import Media
from sampletables.pipeline.corpus.manifest import MANIFEST_SUFFIXES, list_manifest
from sampletables.pipeline.corpus.request import UNWRITTEN, Listing, Request, absolute, is_url
from sampletables.pipeline.corpus.stamp import checksum
from sampletables.pipeline.features.files import FEATURE_SUFFIXES
from sampletables.pipeline.features.script import read_script

Scannable = StrPath | Media | Iterable[StrPath | Media]

SCRIPT_SUFFIX = ".scp"
MEDIA_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".m4a", ".m4b", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".ismv", ".isma"}
    | {".wav", ".wave", ".bwf", ".rf64", ".w64"}
    # We read none of these, but a scan that sets them aside with the remedy beats one that omits them.
    | {".webm", ".mkv", ".avi", ".ogg", ".ogv", ".opus", ".mp3", ".flac", ".aac", ".aif", ".aiff"}
)


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_listing_file(path: str) -> bool:
    """Whether the name is that of a manifest or script list."""
    return suffix_of(path) in MANIFEST_SUFFIXES | {SCRIPT_SUFFIX}


def is_pattern(path: str) -> bool:
    return glob.escape(path) != path and not is_url(path) and not os.path.lexists(path)


def find(source: Scannable, root: str | None) -> Listing:
    if not isinstance(source, str | os.PathLike):
        return _list_all([source] if isinstance(source, Media) else source, root)
    path = os.fspath(source)
    if not is_url(path) and not is_pattern(path):
        os.stat(path)  # A mistyped source is an error, not a corpus of one bad file.
    if not is_listing_file(path) or os.path.isdir(path) or is_pattern(path):
        return _list_all([path], root)
    if suffix_of(path) != SCRIPT_SUFFIX:
        return list_manifest(path, root)
    requests = [Request(entry.path, entry.key, features=entry.frames) for entry in read_script(path)]
    return replace(Listing.under(root or os.path.dirname(path), requests), features_only=True)


def _list_all(sources: Iterable[StrPath | Media], root: str | None) -> Listing:
    """Keeps the order of `sources`. Without a `root`, it is the deepest folder that holds them all."""
    paths: list[str] = []
    folders: set[str] = set()
    unwritten: dict[str, Media] = {}
    unreadable: list[OSError] = []
    for source in sources:
        if isinstance(source, Media):
            paths.append(_unwritten_path(source))
            unwritten[paths[-1]] = source
            continue
        path = os.fspath(source)
        if os.path.isdir(path):
            folders.add(absolute(path))
            paths += _walk(absolute(path), unreadable)
        elif is_pattern(path):
            fixed = itertools.takewhile(lambda part: glob.escape(part) == part, PurePath(path).parts)
            folders.add(absolute(os.path.join("", *fixed)))
            paths += _expand(path, unreadable)
        else:
            paths.append(absolute(path))
            folders.update([] if is_url(path) else [os.path.dirname(paths[-1])])
    root = root or (os.path.commonpath(folders) if folders else "")
    listing = Listing.under(root, [Request(path) for path in paths])
    return replace(listing, unwritten=unwritten, unreadable=unreadable)


def _expand(pattern: str, unreadable: list[OSError]) -> list[str]:
    matches = sorted(map(absolute, glob.glob(pattern, recursive=True)))
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "No file matches this pattern", pattern)
    found = (_walk(match, unreadable) if os.path.isdir(match) else [match] for match in matches)
    files = list(dict.fromkeys(itertools.chain.from_iterable(found)))
    # A pattern that ends in a suffix has chosen its files; one that ends in * also matches notes and lists.
    return _items_among(files) if pattern.endswith(("*", "/")) else files


def _walk(folder: str, unreadable: list[OSError]) -> list[str]:
    """Follows links to folders, but not round a loop. Hidden files, like macOS's ._ ones, are left out."""
    files = []
    pending = [(folder, frozenset[str]())]
    while pending:
        current, above = pending.pop()
        if (real := os.path.realpath(current)) in above:
            continue
        try:
            with os.scandir(current) as entries:
                visible = [entry for entry in entries if not entry.name.startswith(".")]
        except OSError as error:
            unreadable.append(error)
            continue
        pending += [(entry.path, above | {real}) for entry in visible if os.path.isdir(entry)]
        files += [entry.path for entry in visible if not os.path.isdir(entry)]
    return _items_among(sorted(files))


def _items_among(files: list[str]) -> list[str]:
    """Feature files that lie beside media describe it, and are items only where there is none."""
    media = [file for file in files if suffix_of(file) in MEDIA_SUFFIXES]
    return media or [file for file in files if suffix_of(file) in FEATURE_SUFFIXES]


def _unwritten_path(media: Media) -> str:
    """Names an edit by what it presents, so that the same edit gives the same corpus in every process."""
    digest = hashlib.blake2b(digest_size=8)
    for track in filter(None, (media.video, media.audio)):
        digest.update(f"{track.id} {track.timescale} {track.segments} {checksum(track.source)}".encode())
        for column in (track.table.rows.offsets, track.table.rows.durations, track.table.row_firsts):
            digest.update(column.astype("<i8").tobytes())
    return f"{UNWRITTEN}{digest.hexdigest()}/{os.path.basename(media.name)}"
