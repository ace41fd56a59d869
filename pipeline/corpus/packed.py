"""A list of millions of paths in a few bytes each."""

import itertools
import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

_Value = TypeVar("_Value")

_BLOCK_VALUES = 4096


class Packed(Sequence[_Value]):
    """Holds its values in compressed blocks, one of which is open. It is fast only when read in order."""

    def __init__(self, values: Iterable[_Value]) -> None:
        self._blocks: list[bytes] = []
        self._length = 0
        self._open: tuple[int, list[_Value]] = -1, []
        rest = iter(values)
        while block := list(itertools.islice(rest, _BLOCK_VALUES)):
            self._blocks.append(zlib.compress(pickle.dumps(block), 1))
            self._length += len(block)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[_Value]:
        return itertools.chain.from_iterable(map(self._block, range(len(self._blocks))))

    @overload
    def __getitem__(self, which: int) -> _Value: ...
    @overload
    def __getitem__(self, which: slice) -> list[_Value]: ...
    def __getitem__(self, which: int | slice) -> Any:
        if isinstance(which, slice):
            return [self[position] for position in range(self._length)[which]]
        number, inside = divmod(range(self._length)[which], _BLOCK_VALUES)
        return self._block(number)[inside]

    def _block(self, number: int) -> list[_Value]:
        if self._open[0] != number:
            self._open = number, pickle.loads(zlib.decompress(self._blocks[number]))
        return self._open[1]
