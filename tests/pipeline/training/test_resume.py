"""A run that is killed and resumed ends where an unbroken one does."""

import os
import random
import signal

import numpy as np
import pytest

import sampletables.pipeline as sp
from sampletables.pipeline import ByCount, Features, Truncated
from tests.pipeline.training.models import (
    STREAMS,
    Net,
    Recurrent,
    frame_loss,
    loader_of,
    on_ranks,
    recurrence,
    torch,
    weights,
)


def jitter(frames, rng):
    return frames + rng.normal(0, 0.3, frames.shape).astype(np.float32)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run(corpus, path, kind, kill_at=None, noisy=True):
    """Three epochs, which if `noisy` draw on dropout and on every other sort of generator."""
    rank = int(os.environ["RANK"])
    model, own = kind(dropout=0.3 * noisy, seed=rank), np.random.default_rng(rank)
    random.seed(rank)
    np.random.seed(rank)

    def loss(output, batch):
        return frame_loss(output, batch) * (1 + noisy * (random.random() + np.random.rand() + own.random()))

    def on_step(progress):
        if (progress.epoch, progress.step) == kill_at:
            if torch.distributed.is_initialized():
                torch.distributed.barrier()
            die()

    optimizer = torch.optim.AdamW(model.parameters(), 0.05)
    trainer = sp.Trainer(
        model,
        optimizer,
        sp.PerFrame("frames", loss),
        schedulers=torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.exp(-step / 20)),
        extras={"own": own},
        **recurrence(model),
    )
    batching = Truncated(4, 3) if kind is Recurrent else ByCount(4)
    loader = loader_of(corpus, batching, STREAMS | {"x": Features(transforms=jitter)})
    history = trainer.fit(loader, 3, checkpoint=path, checkpoint_steps=2, on_step=on_step)
    return weights(model), history, loader.stats.batches


@pytest.mark.parametrize(("kind", "size"), [(Net, 1), (Recurrent, 1), (Net, 2), (Recurrent, 3)])
def test_a_killed_run_ends_bit_for_bit_where_an_unbroken_one_does(corpus, tmp_path, kind, size):
    wanted, history, steps = on_ranks(size, run, corpus, tmp_path / "whole.pt", kind)[0]
    for kill_at in [(1, 0), (1, 2)]:
        assert on_ranks(size, run, corpus, tmp_path / "broken.pt", kind, kill_at) == [None] * size
    for parameters, resumed_history, resumed_steps in on_ranks(
        size, run, corpus, tmp_path / "broken.pt", kind
    ):
        assert parameters.tobytes() == wanted.tobytes()
        assert resumed_history == history and 0 < resumed_steps < steps


def test_a_run_moves_between_world_sizes_in_the_middle_of_its_sequences(corpus, tmp_path):
    [(wanted, *_)] = on_ranks(1, run, corpus, tmp_path / "whole.pt", Recurrent, None, False)
    path = tmp_path / "moved.pt"
    for size, kill_at in [(2, (0, 2)), (3, (1, 2))]:
        on_ranks(size, run, corpus, path, Recurrent, kill_at, False)
        assert torch.load(path, weights_only=True)["parts"]["recurrent state"]["items"]
    [(parameters, *_)] = on_ranks(1, run, corpus, path, Recurrent, None, False)
    np.testing.assert_allclose(parameters, wanted, atol=1e-5)


def die_while_saving(corpus, path, moment):
    def half_a_save(contents, file, save=torch.save):
        save(contents, file)
        file.truncate(file.tell() // 2)
        die()

    if moment == "writing":
        torch.save = half_a_save
    else:
        os.replace = lambda *paths: die()
    run(corpus, path, Net)


@pytest.mark.parametrize("moment", ["writing", "renaming"])
def test_a_kill_during_a_save_leaves_the_previous_checkpoint_whole(corpus, tmp_path, moment):
    path = tmp_path / "run/last.pt"
    on_ranks(1, run, corpus, path, Net, (1, 1))
    before = path.read_bytes()
    assert on_ranks(1, die_while_saving, corpus, path, moment) == [None]
    assert path.read_bytes() == before and len(list(path.parent.iterdir())) == 2
    [resumed], [whole] = (on_ranks(1, run, corpus, file, Net) for file in (path, tmp_path / "whole.pt"))
    assert resumed[0].tobytes() == whole[0].tobytes()
