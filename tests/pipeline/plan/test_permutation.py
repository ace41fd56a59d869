"""The hashes and the keyed permutation."""

import numpy as np
import pytest
from scipy import stats

from sampletables.pipeline.hashing import derive_key, hash_indices, uniform
from sampletables.pipeline.plan.order import Permutation


def test_hashes_are_the_published_outputs_of_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert hash_indices(1234567, np.arange(3)).tolist() == published


def test_seeds_do_not_share_epochs():
    assert len({derive_key(seed, epoch, "order") for seed in range(30) for epoch in range(30)}) == 900


def test_uniform_numbers_are_uniform():
    assert stats.kstest(uniform(derive_key(0), np.arange(20_000)), "uniform").pvalue > 0.01


@pytest.mark.parametrize("size", [0, 1, 2, 3, 4096, 4097, 4225, 4226, 100_003])
def test_every_index_comes_once(size):
    assert np.array_equal(np.sort(Permutation(size, 7)(np.arange(size))), np.arange(size))


def test_a_position_gives_the_same_index_alone_as_among_others():
    permutation = Permutation(10**12, 3)
    positions = np.array([0, 5, 10**12 - 1])
    assert [permutation(positions[i : i + 1])[0] for i in range(3)] == permutation(positions).tolist()


def test_neighbours_land_independently():
    size = 90_000
    tenths = Permutation(size, derive_key(1))(np.arange(size)) * 10 // size
    for first, second in [(tenths[:-1], tenths[1:]), (np.arange(size) * 10 // size, tenths)]:
        assert stats.chisquare(np.bincount(first * 10 + second, minlength=100)).pvalue > 0.001


def test_every_order_of_a_tiny_corpus_is_equally_likely():
    orders = [Permutation(3, derive_key(seed))(np.arange(3)) @ [9, 3, 1] for seed in range(1200)]
    counts = np.unique(orders, return_counts=True)[1]
    assert len(counts) == 6 and stats.chisquare(counts).pvalue > 0.001
