"""A keyed permutation that is evaluated at any position without being stored."""

import math

import numpy as np

from sampletables.pipeline.hashing import Ints, hash_indices

# A Feistel network is visibly biased on tiny domains, where sorting hashes is cheap and exact.
_SORTED_UP_TO = 4096
_ROUNDS = 6


class Permutation:
    """A bijection of `range(size)`, in memory that grows with the square root of `size`."""

    def __init__(self, size: int, key: int) -> None:
        self._size = size
        self._stored: Ints | None = None
        if size <= _SORTED_UP_TO:
            self._stored = np.argsort(hash_indices(key, np.arange(size)), kind="stable")
        else:
            self._side = math.isqrt(size - 1) + 1
            hashes = hash_indices(key, np.arange(_ROUNDS * self._side))
            self._rounds = (hashes % np.uint64(self._side)).astype(np.uint32).reshape(_ROUNDS, self._side)

    def __call__(self, positions: Ints) -> Ints:
        if self._stored is not None:
            return self._stored[positions]
        values = self._permute_square(positions)
        # The square is a little larger than the domain: follow each cycle until it comes back inside.
        outside = np.flatnonzero(values >= self._size)
        while len(outside):
            values[outside] = self._permute_square(values[outside])
            outside = outside[values[outside] >= self._size]
        return values

    def _permute_square(self, values: Ints) -> Ints:
        side = np.uint32(self._side)
        quotient = values // self._side
        left, right = quotient.astype(np.uint32), (values - quotient * self._side).astype(np.uint32)
        for table in self._rounds:
            left += table.take(right)
            # Below `side` the unsigned difference wraps to a huge value, so this is `left % side`.
            left, right = right, np.minimum(left, left - side)
        return left.astype(np.int64) * self._side + right
