"""A loader's rank comes from its arguments, the process group or the environment, and is never a guess."""

import pickle
import sys
from types import SimpleNamespace

import pytest

from sampletables.pipeline import Audio, ByCount, Loader


@pytest.fixture
def start_group(monkeypatch):
    """Stands in for torch.distributed. tests/pipeline/frameworks runs the real one."""
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)

    def start(rank, world_size, running=True):
        group = SimpleNamespace(
            is_available=lambda: True,
            is_initialized=lambda: running,
            get_rank=lambda: rank,
            get_world_size=lambda: world_size,
        )
        monkeypatch.setitem(sys.modules, "torch.distributed", group)

    return start


def make(words, **options):
    return Loader(words, {"x": Audio()}, ByCount(4), shuffle=False, **options)


def ids_of(loader):
    return [batch.ids.tolist() for batch in loader]


SECOND_OF_TWO = [[2, 3], [6, 7], [10, 11]]


def test_a_world_with_no_known_rank_is_an_error_until_the_group_starts(words, start_group, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = make(words)
    assert len(loader) == 3 and ids_of(make(words, world_size=1))[0] == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="one of 2, but its rank is unknown"):
        ids_of(loader)
    start_group(1, 2)
    assert ids_of(loader) == SECOND_OF_TWO


def test_a_loader_made_before_or_after_the_group_takes_its_share(words, start_group):
    before = make(words)
    assert (before.rank, before.world_size, before[0].ids.tolist()) == (0, 1, [0, 1, 2, 3])
    start_group(1, 2)
    assert ids_of(before) == ids_of(make(words)) == SECOND_OF_TWO


def test_the_group_comes_before_the_environment_and_arguments_before_both(words, start_group, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert ids_of(make(words)) == [[0], [4], [8]]
    start_group(1, 2)
    assert ids_of(make(words)) == SECOND_OF_TWO
    assert ids_of(make(words, rank=3, world_size=4)) == [[3], [7], [11]]


def test_a_loop_that_began_before_the_group_stops(words, start_group):
    next(loop := iter(make(words)))
    start_group(1, 2)
    with pytest.raises(RuntimeError, match="began before the process became one of 2"):
        next(loop)


def test_a_pickle_keeps_its_share_where_there_is_no_group_and_takes_that_of_a_new_one(words, start_group):
    loader = make(words)
    start_group(1, 2)
    pickled = pickle.dumps(loader)
    start_group(0, 1, running=False)
    assert ids_of(pickle.loads(pickled)) == SECOND_OF_TWO
    start_group(0, 2)
    assert ids_of(pickle.loads(pickled)) == [[0, 1], [4, 5], [8, 9]]
