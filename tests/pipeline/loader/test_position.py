"""The epoch and the step are right however a loader is consumed."""

import os
import pickle

import pytest

from sampletables.pipeline import Audio, ByCount, Loader

STEPS = 3


def make(words):
    return Loader(words, {"x": Audio()}, ByCount(4), seed=5)


def seen(batches):
    return [(batch.epoch, batch.step, batch.ids.tolist()) for batch in batches]


@pytest.fixture(scope="module")
def epochs(words):
    """What three plain loops give."""
    loader = make(words)
    found = [seen(loader) for _ in range(3)]
    assert len({str([ids for *_, ids in epoch]) for epoch in found}) == 3
    return found


@pytest.fixture(params=["bare", "torch"])
def batches(request, words):
    if request.param == "bare":
        return make(words)
    pytest.importorskip("torch")
    return make(words).torch()


def by_next(batches):
    loop = iter(batches)
    return [next(loop) for _ in range(len(batches))]


def by_zip(batches):
    return [batch for _, batch in zip(range(len(batches)), batches, strict=False)]


def after_dropped_iterators(batches):
    iter(batches), iter(batches)
    return by_next(batches)


@pytest.mark.parametrize("consume", [list, by_next, by_zip, after_dropped_iterators])
def test_each_loop_is_the_next_epoch(batches, epochs, consume):
    assert [seen(consume(batches)) for _ in range(3)] == epochs


def test_the_position_stays_at_the_last_batch_until_the_next_loop(words):
    by_next(loader := make(words))
    assert (loader.epoch, loader.step, loader.state_dict()["step"]) == (0, STEPS, STEPS)
    iter(loader)
    assert (loader.epoch, loader.step) == (1, 0)


def test_a_loop_that_was_left_early_restarts_its_epoch(batches, epochs):
    for _ in batches:
        break
    assert seen(batches) == epochs[0]


@pytest.mark.parametrize("epoch", [0, 2])
def test_set_epoch_decides_before_or_after_the_iterator_is_made(batches, epochs, epoch):
    loop = iter(batches)
    batches.set_epoch(epoch)
    assert seen(loop) == epochs[epoch]
    batches.set_epoch(epoch)
    assert seen(by_next(batches)) == epochs[epoch]
    batches.set_epoch(epoch)
    assert seen(batches) == epochs[epoch]


def test_set_epoch_inside_a_loop_changes_nothing_or_raises(batches, epochs):
    next(loop := iter(batches))
    batches.set_epoch(0)
    assert seen([next(loop)]) == epochs[0][1:2]
    batches.set_epoch(1)
    with pytest.raises(RuntimeError, match="set_epoch moved this loader"):
        next(loop)
    assert seen(batches) == epochs[1]


def test_a_loop_inside_a_loop_is_an_error(batches):
    with pytest.raises(RuntimeError, match="another loop over this loader began inside"):
        for _ in batches:
            next(iter(batches))


def test_a_loaded_state_is_kept_until_a_batch_is_delivered(batches, words, epochs):
    source = make(words)
    source.set_epoch(1)
    batches.load_state_dict(source.state_dict(after=source[0]))
    iter(batches)
    batches.set_epoch(1)
    assert seen(batches) == epochs[1][1:]


def test_a_state_loaded_inside_a_loop_moves_that_loop(words, epochs):
    next(loop := iter(loader := make(words)))
    loader.load_state_dict(loader.state_dict(after=loader[1]))
    assert seen(loop) == epochs[0][2:]


def test_a_state_from_the_last_batch_ends_a_bare_epoch_and_begins_a_framework_s_next(words, epochs):
    by_next(source := make(words))
    (bare := make(words)).load_state_dict(source.state_dict())
    assert [seen(bare), seen(bare)] == [[], epochs[1]]
    pytest.importorskip("torch")
    (batches := make(words).torch()).load_state_dict(source.state_dict())
    assert seen(batches) == epochs[1]


def test_a_copy_made_at_the_last_batch_goes_on_with_the_next_epoch(batches, epochs):
    by_next(batches)
    assert seen(pickle.loads(pickle.dumps(batches))) == epochs[1]


def test_the_trainer_counts_an_epoch_that_another_loop_finished(words):
    torch = pytest.importorskip("torch")
    from sampletables.pipeline import Trainer

    model, finished = torch.nn.Linear(8, 1), []
    trainer = Trainer(
        model,
        torch.optim.SGD(model.parameters(), 0.1),
        lambda output, batch: output.flatten().square(),
        forward=lambda model, batch: model(batch["x"]),
    )
    by_next(loader := Loader(words, {"x": Audio(seconds=0.001)}, ByCount(4)))
    trainer.fit(loader, epochs=2, progress=False, on_epoch=lambda epoch, _: finished.append(epoch))
    assert finished == [1] and loader.epoch == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loop_does_not_go_on_in_a_forked_child_but_a_new_one_runs(words, epochs):
    next(loop := iter(loader := make(words)))
    if not (child := os.fork()):
        status = 1
        try:
            with pytest.raises(RuntimeError, match="began before the process forked"):
                next(loop)
            status = int(seen(loader) != epochs[0])
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0 and seen(loop) == epochs[0][1:]
