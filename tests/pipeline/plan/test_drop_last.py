"""`ByCount(drop_last=True)` fills every step, and drops no item more often than chance would."""

from collections import Counter

import pytest

from sampletables.pipeline import ByCount, Corpus, Label, Loader
from tests.support.corpora import write_words


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return Corpus.scan(write_words(tmp_path_factory.mktemp("words")))


def steps_of(loader):
    return [batch.ids.tolist() for batch in loader]


@pytest.mark.parametrize("shuffle", ["full", "blocks"])
@pytest.mark.parametrize("split", [False, True])
def test_every_step_is_full_and_each_epoch_drops_another_tail(words, split, shuffle):
    corpus = words.split(seconds=0.05) if split else words
    loader = Loader(corpus, {"y": Label()}, ByCount(7, drop_last=True), shuffle=shuffle, workers=0)
    dropped, tail = Counter(), len(corpus) % 7
    for _ in range(60):
        steps = steps_of(loader)
        kept = {item for step in steps for item in step}
        assert {len(step) for step in steps} == {7} and len(kept) == 7 * len(steps) == len(corpus) - tail
        dropped.update(set(range(len(corpus))) - kept)
    assert len(dropped) > 0.8 * len(corpus) and max(dropped.values()) < 45


def test_the_full_steps_are_those_without_drop_last(words):
    short, full = (Loader(words, {"y": Label()}, ByCount(5, drop_last=drop)) for drop in (False, True))
    assert steps_of(short)[:-1] == steps_of(full)


def test_a_count_that_would_drop_everything_is_refused(words):
    with pytest.raises(ValueError, match="would drop all 12 items"):
        Loader(words, {"y": Label()}, ByCount([4, 13], drop_last=True))
