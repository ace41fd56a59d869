"""The label files of a tar shard in the WebDataset layout, as columns for its media files."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from sampletables.errors import MalformedError
from sampletables.pipeline.corpus.schema import column_name, free_name
from sampletables.pipeline.corpus.text import storable
from sampletables.stores.tar import Archive, Member

#: The column that each kind of label file fills. A JSON object fills one for each of its fields instead.
LABEL_SUFFIXES = {".cls": "label", ".label": "label", ".txt": "text", ".json": "json"}
_LARGEST_LABEL_BYTES = 16 << 20
_CLASS_NUMBER = re.compile(r"-?[0-9]{1,18}")


class LabelFiles:
    """Gathers a shard's label files in any order. A damaged one spoils only its own sample."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def add(self, archive: Archive, member: Member) -> None:
        try:
            if member.obstacle or member.size > _LARGEST_LABEL_BYTES:
                raise ValueError(member.obstacle or f"it is larger than {_LARGEST_LABEL_BYTES >> 20} MiB")
            text = archive.read(member.offset, member.size).decode("utf-8-sig").strip()
            self._values[member.name] = json.loads(text) if member.name.lower().endswith(".json") else text
        except (ValueError, RecursionError) as error:
            self._values[member.name] = MalformedError(f"its label file {member.name} is unreadable: {error}")

    def rows_for(self, names: list[str]) -> list[dict[str, Any] | MalformedError]:
        """The labels of each media file.

        `a.b.txt` belongs to `a.b.wav` if there is one, and else, as the column `b`, to every `a.*`.
        """
        stems = {os.path.splitext(name)[0] for name in names}
        by_stem: dict[str, list[Any]] = defaultdict(list)
        by_sample: dict[str, list[Any]] = defaultdict(list)
        for name, value in sorted(self._values.items()):
            stem, suffix = os.path.splitext(name)
            sample = _sample_of(name)
            if stem in stems and stem != sample:
                by_stem[stem].append(("", suffix.lower(), value))
            else:
                by_sample[sample].append((stem[len(sample) + 1 :], suffix.lower(), value))
        return [
            _row([*by_sample.get(_sample_of(name), ()), *by_stem.get(os.path.splitext(name)[0], ())])
            for name in names
        ]


def label_columns(rows: list[dict[str, Any]]) -> dict[str, pa.Array]:
    """A column whose values are not all of one plain type, or lists of one, is kept as JSON text."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        try:
            column = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            column = None
        columns[name] = column if column is not None and _is_plain(column.type) else as_text(values)
    return columns


def as_text(values: Iterable[Any]) -> pa.Array:
    texts = (value if value is None or isinstance(value, str) else json.dumps(value) for value in values)
    return pa.array([text and text.encode(errors="replace").decode() for text in texts], pa.string())


def _is_plain(kind: pa.DataType) -> bool:
    return _is_plain(kind.value_type) if pa.types.is_list(kind) else not pa.types.is_nested(kind)


def _sample_of(name: str) -> str:
    """WebDataset's key: the name up to the first dot after its folders."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _row(files: list[tuple[str, str, Any]]) -> dict[str, Any] | MalformedError:
    fields: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for infix, suffix, value in files:
        if isinstance(value, MalformedError):
            return value
        if isinstance(value, dict):
            fields |= value
        else:
            is_number = suffix == ".cls" and _CLASS_NUMBER.fullmatch(value)
            own[infix or LABEL_SUFFIXES[suffix]] = int(value) if is_number else None if value == "" else value
    return {free_name(storable(column_name(name))): value for name, value in (fields | own).items()}
