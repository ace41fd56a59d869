"""Indexing a tar shard in one pass: each media file is an item, with the label files of its name."""

import os
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from sampletables.errors import MalformedError, MediaError, UnsupportedError
from sampletables.formats import format_names
from sampletables.pipeline.corpus import schema
from sampletables.pipeline.corpus.catalog import Rejected
from sampletables.pipeline.corpus.describing import Row
from sampletables.pipeline.corpus.feature_files import FEATURE_SUFFIXES
from sampletables.pipeline.corpus.finding import media_suffixes, suffix_of
from sampletables.pipeline.corpus.label_files import LABEL_SUFFIXES, LabelFiles, label_columns
from sampletables.pipeline.corpus.probing import Part, Probed, describe_file, rejection
from sampletables.pipeline.corpus.stamp import take_stamp
from sampletables.pipeline.corpus.text import storable
from sampletables.pipeline.corpus.unread import UNREAD_SUFFIXES, why_unread
from sampletables.source import HEAD_BYTES
from sampletables.stores.resolve import Stored, whole_source
from sampletables.stores.tar import Archive, Member

_ROWS_AT_ONCE = 1024


def probe_shard(part: Part) -> Probed:
    """Its items are sorted by name, as a folder's are. Those before any damage to the shard are kept."""
    [request] = part.requests
    location, prober = part.locate(request.path), _ShardProber(part, request.path)
    try:
        request.path.encode()
        if (request.start, request.end) != (None, None):
            raise UnsupportedError("a shard has no start or end; list its members, as shard.tar/name.wav")
        prober.read(whole_source(location))
    except (MediaError, OSError, UnicodeEncodeError) as error:
        return prober.result([rejection(request.path, location, error)])
    return prober.result([])


def visible_members(archive: Archive) -> Iterator[Member]:
    """Without hidden files, such as the ._ ones that macOS's tar adds."""
    return (member for member in archive.members() if "/." not in "/" + member.name)


class _ShardProber:
    def __init__(self, part: Part, path: str) -> None:
        self._part, self._path = part, path
        self._tables: list[pa.Table] = []
        self._rows: list[Row] = []
        # Each member's row among all so far, or why it has none. Of two with one name, the later counts.
        self._outcomes: dict[str, int | Rejected] = {}
        self._unread: list[Rejected] = []
        self._labels = LabelFiles()

    def read(self, shard: Stored) -> None:
        features, media = [], media_suffixes()
        with shard.open() as reader:
            archive = Archive(reader)
            for member in visible_members(archive):
                if (suffix := suffix_of(member.name)) in media:
                    self._add(shard, member, archive.head_of(member))
                elif suffix in LABEL_SUFFIXES:
                    self._labels.add(archive, member)
                elif suffix in FEATURE_SUFFIXES:
                    features.append(member)
                elif suffix in UNREAD_SUFFIXES:
                    head = archive.read(member.offset, min(member.size, HEAD_BYTES))
                    reason = why_unread(f"{shard.name}/{member.name}", head)
                    self._unread.append(Rejected(storable(f"{self._path}/{member.name}"), reason))
        for member in () if self._outcomes else features:
            self._add(shard, member, b"")
        if not self._outcomes:
            raise UnsupportedError(f"holds no {format_names('feature')} files")

    def _add(self, shard: Stored, member: Member, head: bytes) -> None:
        path = f"{self._path}/{member.name}"
        source = shard.part(member.offset, member.size, f"{shard.name}/{member.name}", head)
        try:
            path.encode()
            if member.obstacle:
                raise UnsupportedError(member.obstacle)
            row = describe_file(source, path, self._part)[0] | take_stamp(source)._asdict()
        except (MediaError, ValueError) as error:
            self._outcomes[member.name] = rejection(path, source.name, error)
            return
        self._outcomes[member.name] = len(self._tables) * _ROWS_AT_ONCE + len(self._rows)
        self._rows.append(row)
        if len(self._rows) == _ROWS_AT_ONCE:
            self._tables.append(pa.Table.from_pylist(self._rows, schema.ITEM_SCHEMA))
            self._rows = []

    def result(self, damage: list[Rejected]) -> Probed:
        names = sorted(self._outcomes)
        stems = Counter(os.path.splitext(name)[0] for name in names)
        rows, keys, labels, rejected = [], [], [], []
        for name, values in zip(names, self._labels.rows_for(names), strict=True):
            if isinstance(outcome := self._outcomes[name], Rejected):
                rejected.append(outcome)
            elif isinstance(values, MalformedError):
                rejected.append(Rejected(f"{self._path}/{name}", str(values)))
            else:
                rows.append(outcome)
                keys.append(stem if stems[stem := os.path.splitext(name)[0]] == 1 else name)
                labels.append(values)
        table = pa.concat_tables([*self._tables, pa.Table.from_pylist(self._rows, schema.ITEM_SCHEMA)])
        table = schema.with_column(table.take(np.array(rows, np.int64)), "key", pa.array(keys, pa.string()))
        for name, column in label_columns(labels).items():
            table = table.append_column(name, column)
        return Probed(table, [0] * len(rows), rejected + self._unread + damage, {})
