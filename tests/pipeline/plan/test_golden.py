"""A seed keeps its order for ever. If one of these fails, mend the code: never the numbers."""

import numpy as np
import pytest

from sampletables.pipeline import Blocks, ByCount, ByDuration, Frames, Truncated
from sampletables.pipeline.plan.plan import Plan
from tests.pipeline.plan.made_up import Lengths, clips, ids_of, steps_of

ITEMS = Lengths([30, 10, 20, 11, 29, 21, 12, 31, 19, 10])
BLOCKS = Blocks(size=2, window=2)


@pytest.mark.parametrize(
    ("packing", "shuffle", "first_steps"),
    [
        (ByCount(4), "full", [[6, 5, 8, 9], [7, 0, 1, 2], [3, 4]]),
        (ByCount(4), BLOCKS, [[2, 0, 1, 3], [6, 4, 7, 5], [9, 8]]),
        (ByDuration(0.65), "none", [[1, 9, 3], [6, 8, 2], [5, 4], [0, 7]]),
        (ByDuration(0.65), "full", [[3, 9, 1], [6, 8, 2], [5, 4], [7, 0]]),
        (ByDuration(0.65), BLOCKS, [[9, 3, 1], [8, 2, 6], [4, 5], [0, 7]]),
        (Frames(5), "full", [[2, 7, 7, 2, 2], [6, 0, 4, 2, 7], [0, 0, 4, 5, 7]]),
        (Frames(5), BLOCKS, [[2, 0, 0, 1, 2], [0, 0, 0, 3, 0], [0, 0, 0, 2, 1]]),
        (Truncated(3, 16), "none", [[0, 3, 6], [0, 4, 7], [1, 4, 7], [2, 5, 8]]),
        (Truncated(3, 16), "full", [[6, 9, 1], [5, 7, 2], [5, 7, 2], [8, 0, 3]]),
        (Truncated(3, 16), BLOCKS, [[2, 3, 5], [2, 6, 5], [0, 4, 9], [0, 4, 8]]),
    ],
)
def test_a_small_corpus_keeps_its_order(packing, shuffle, first_steps):
    assert ids_of(ITEMS, packing, shuffle, seed=42, epoch=1)[: len(first_steps)] == first_steps


def test_frames_keep_their_order():
    assert steps_of(ITEMS, Frames(5), seed=42, epoch=1)[0].starts.tolist() == [10, 3, 19, 9, 4]


def test_a_split_corpus_keeps_its_order():
    expected = [[0, 3, 12], [1, 7, 13], [2, 8, 14], [4, 9, 15], [5, 10, 16], [6, 11, 17]]
    assert ids_of(clips([3, 9, 2, 4]), ByCount(3), Blocks(size=4), seed=42, epoch=1) == expected


@pytest.mark.parametrize(
    ("packing", "shuffle", "steps", "ids"),
    [
        (ByCount(32), "full", 1563, [17779, 27158, 6419]),
        (ByCount(32), Blocks(), 1563, [73, 43885, 40046]),
        (ByDuration(600), "full", 1370, [32729, 18422, 26695]),
        (ByDuration(600), Blocks(), 1370, [46283, 28935, 11962]),
        (Frames(256), "full", 302652, [40794, 201, 18960]),
        (Truncated(8, 100), "full", 99951, [24993, 20023, 9492]),
    ],
)
def test_a_large_corpus_keeps_its_order(packing, shuffle, steps, ids):
    epoch = Plan(Lengths(100 + np.arange(50_000) * 7919 % 2900), packing, shuffle, 42).epoch(1)
    assert (len(epoch), epoch.step(1000).ids[:3].tolist()) == (steps, ids)
