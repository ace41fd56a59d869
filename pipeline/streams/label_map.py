"""The label map: a text file with one label a line, whose line order gives the class numbers."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sampletables.atomic import StrPath, atomic_output
from sampletables.errors import MalformedError, UnsupportedError
from sampletables.pipeline.corpus.text import read_text

# Version 1 is the bare list that other tools also read and write. Any later one must start with this line.
_VERSION_LINE = re.compile(r"# sampletables label map, version (\d+)")


@dataclass(frozen=True, init=False)
class LabelMap:
    """The names of the classes, by number.

    Args:
        labels: The names in order, or a dict of `{label: number}` or `{number: label}`.

    Attributes:
        labels: `labels[n]` is the name of class `n`.

    Raises:
        ValueError: A label is listed twice, or a dict leaves out a number.
    """

    labels: tuple[str, ...]
    _numbers: dict[str, int] = field(repr=False, compare=False)

    def __init__(self, labels: Iterable[object]) -> None:
        if isinstance(labels, set | frozenset):  # Its order differs from one process to the next.
            labels = LabelMap.in_order(labels)
        names = tuple(map(str, _by_number(labels) if isinstance(labels, Mapping) else labels))
        numbers = {name: number for number, name in enumerate(names)}
        if len(numbers) < len(names):
            raise ValueError(f"the label {Counter(names).most_common(1)[0][0]!r} is listed more than once")
        object.__setattr__(self, "labels", names)
        object.__setattr__(self, "_numbers", numbers)

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __getitem__(self, number: int) -> str:
        return self.labels[number]

    def __contains__(self, label: object) -> bool:
        return str(label) in self._numbers

    def index(self, label: object) -> int:
        """The class number of a label.

        Args:
            label: The label, which is compared as text.

        Raises:
            ValueError: It is not in the map.
        """
        try:
            return self._numbers[str(label)]
        except KeyError:
            raise ValueError(f"the label {str(label)!r} is not in the label map") from None

    @classmethod
    def in_order(cls, labels: Iterable[Any]) -> "LabelMap":
        """The distinct labels, sorted. If all are digits they go by value, so that "10" follows "9"."""
        names = sorted(set(labels))
        if all(isinstance(name, str) and name.isascii() and name.isdigit() for name in names):
            names.sort(key=lambda name: (len(name.lstrip("0")), name.lstrip("0")))
        return cls(names)

    @classmethod
    def load(cls, path: StrPath) -> "LabelMap":
        """Read a map from a text file.

        Args:
            path: The file, with one label on each line.

        Raises:
            MalformedError: A line is empty or repeated.
            UnsupportedError: The file is of a later version.
        """
        name = os.fspath(path)
        lines = [line.strip() for line in read_text(path).rstrip().split("\n")]
        if version := _VERSION_LINE.fullmatch(lines[0]):
            if version[1] != "1":
                raise UnsupportedError(
                    f"{name}: is a label map of version {version[1]}; upgrade sampletables"
                )
            del lines[0]
        if not any(lines):
            raise MalformedError(f"{name}: holds no labels; write one on each line")
        if "" in lines:
            raise MalformedError(
                f"{name}: the line of class {lines.index('')} is empty, which leaves the numbers of the "
                "later classes in doubt; remove it or name it"
            )
        try:
            return cls(lines)
        except ValueError as error:
            raise MalformedError(f"{name}: {error}") from None

    def save(self, path: StrPath) -> None:
        """Write the map as text, with one label on each line.

        Args:
            path: The file to create.

        Raises:
            FileExistsError: A map is never replaced: a model trained with it would silently get other
                classes.
            ValueError: A label is empty, or has a line break or outer spaces.
        """
        for label in self.labels:
            if not label or label != label.strip() or re.search("[\r\n]", label):
                raise ValueError(f"the label {label!r} is empty, or has a line break or outer spaces")
        with atomic_output(path, overwrite=False) as file:
            file.write("".join(f"{label}\n" for label in self.labels).encode())


def _by_number(classes: Mapping[Any, Any]) -> list[Any]:
    numbers = range(len(classes))
    for labels in ({number: label for label, number in classes.items()}, classes):
        if set(labels) == set(numbers):
            return [labels[number] for number in numbers]
    raise ValueError(f"a label map's dict must use each of the class numbers 0 to {len(classes) - 1} once")
