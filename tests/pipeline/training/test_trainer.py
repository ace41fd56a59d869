"""A step is the plain mean over real samples, checked against a loop over single items."""

import io
import os
import sys
import time

import numpy as np
import pytest

import sampletables.pipeline as sp
from sampletables.pipeline import ByCount, Features, Truncated
from tests.pipeline.training.models import (
    STREAMS,
    Net,
    Recurrent,
    alone,
    frame_loss,
    item_loss,
    loader_of,
    nn,
    recurrence,
    sgd,
    torch,
    weights,
)


def plain_step(model, optimizer, items, per_frame, clip_norm=None):
    optimizer.zero_grad()
    scores = [alone(model, item) for item in items]
    if per_frame:
        labels = [label for item in items for label in item.frames]
        loss = nn.functional.cross_entropy(torch.cat(scores), torch.tensor(labels))
    else:
        means = torch.stack([frames.mean(0) for frames in scores])
        loss = nn.functional.cross_entropy(means, torch.tensor([item.label for item in items]))
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), clip_norm or np.inf)
    optimizer.step()
    return loss.item(), norm.item()


@pytest.mark.parametrize("per_frame", [False, True])
@pytest.mark.parametrize(("rows", "clip_norm"), [(None, None), (1, None), (3, 0.05)])
def test_padding_failures_and_micro_batches_do_not_change_the_update(corpus, per_frame, rows, clip_norm):
    os.remove(corpus[2].path)
    model, plain = Net(), Net()
    loss, optimizer = sp.PerFrame("frames", frame_loss) if per_frame else item_loss, sgd(plain)
    trainer = sp.Trainer(model, sgd(model), loss, micro_batch_rows=rows, clip_norm=clip_norm)
    for batch in loader_of(corpus, ByCount(5), max_failures=1):
        items = [corpus[item] for item in batch.ids if item != 2]
        result = trainer.step(batch)
        wanted = plain_step(plain, optimizer, items, per_frame, clip_norm)
        assert (result.loss, result.gradient_norm) == pytest.approx(wanted, rel=1e-4)
        assert (result.num_samples, result.num_failed, result.updated) == (len(items), 2 in batch.ids, True)
    np.testing.assert_allclose(weights(model), weights(plain), atol=1e-6)


def test_a_step_returns_metrics_and_the_outputs_asked_for(corpus):
    model, batch = Net(), loader_of(corpus, ByCount(4), shuffle=False)[0]
    wanted = torch.stack([alone(model, item).mean(0) for item in corpus[:4]]).detach()
    metrics = {
        "label": lambda output, batch: batch["label"],
        "t": sp.PerFrame("x", lambda _, b: b["x"][..., 1]),
    }
    trainer = sp.Trainer(model, sgd(model), item_loss, metrics, micro_batch_rows=3)
    result = trainer.step(batch, outputs="item")
    assert result.metrics == {"label": 3 / 4, "t": (10 + 0 + 36 + 3) / 18}
    assert result.ids == [0, 1, 2, 3] and list(result.outputs) == ["item"]
    torch.testing.assert_close(result.outputs["item"], wanted)
    assert trainer.step(batch, outputs=True).outputs["frames"].shape == (4, 9, 3)
    assert trainer.step(batch).outputs is None


def test_a_step_that_is_empty_updates_nothing_and_says_so(corpus, caplog):
    os.remove(corpus[8].path)
    model = Net()
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer := sgd(model), 1)
    trainer = sp.Trainer(model, optimizer, item_loss, {"again": item_loss}, schedulers=scheduler)
    loader = loader_of(corpus, ByCount(8), shuffle=False, max_failures=1)
    trainer.step(loader[0])
    before, result = weights(model), trainer.step(loader[1])
    assert (result.updated, result.loss, result.metrics) == (False, None, {"again": None})
    assert str(result) == "no samples (1 failed)" and "step 1 has no real sample" in caplog.text
    assert np.array_equal(weights(model), before) and scheduler.last_epoch == 1


def test_several_optimisers_each_update_their_part(corpus):
    one, two = Net(), Net()
    sp.Trainer(one, sgd(one), item_loss).fit(loader_of(corpus, ByCount(4)))
    sp.Trainer(two, [sgd(two.body), sgd(two.head)], item_loss).fit(loader_of(corpus, ByCount(4)))
    assert np.array_equal(weights(one), weights(two)) and not np.array_equal(weights(one), weights(Net()))


@pytest.mark.parametrize("rows", [None, 2])
def test_recurrent_state_is_carried_and_reset_so_that_pieces_equal_whole_items(corpus, rows):
    model = Recurrent()
    frozen = torch.optim.SGD(model.parameters(), 0)
    trainer = sp.Trainer(model, frozen, frame_loss, micro_batch_rows=rows, **recurrence(model))
    loader, pieces = loader_of(corpus, Truncated(3, 4)), {item: [] for item in range(len(corpus))}
    for batch in loader:
        result = trainer.step(batch, outputs=True)
        assert result.num_samples == (~batch.gaps).sum()
        assert bool(model.start.grad.any()) == batch.begin.any()
        for item, scores in zip(result.ids, result.outputs["frames"], strict=True):
            pieces[item].append(scores)
    for number, item in enumerate(corpus):
        torch.testing.assert_close(torch.cat(pieces[number])[: item.num_features], alone(model, item))


def test_a_non_finite_loss_names_the_step_and_the_items(corpus):
    def loss(output, batch):
        return item_loss(output, batch) / torch.from_numpy(~np.isin(batch.ids, [5, 7]))

    model, loader = Net(), loader_of(corpus, ByCount(4), shuffle=False)
    trainer = sp.Trainer(model, sgd(model), loss, micro_batch_rows=2)
    trainer.step(loader[0])
    before = weights(model)
    with pytest.raises(sp.NonFiniteError, match=r"epoch 0, step 1: the loss .* for '05', '07',") as caught:
        trainer.step(loader[1])
    assert caught.value.keys == ["05", "07"] and np.array_equal(weights(model), before)


def test_a_non_finite_gradient_of_a_finite_loss_stops_too(corpus):
    model = Net()
    trainer = sp.Trainer(model, sgd(model), lambda output, batch: (output["item"][:, 0] * 0).sqrt())
    with pytest.raises(sp.NonFiniteError, match="step 0: the gradient"):
        trainer.fit(loader_of(corpus, ByCount(4)))
    assert np.array_equal(weights(model), weights(Net()))


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_full_precision(corpus, precision):
    full, mixed, batch = Net(), Net(), loader_of(corpus, ByCount(9))[0]
    wanted = sp.Trainer(full, sgd(full), item_loss, clip_norm=0.1).step(batch)
    trainer = sp.Trainer(mixed, sgd(mixed), item_loss, clip_norm=0.1, precision=precision)
    result = trainer.step(batch, outputs=True)
    assert result.outputs["frames"].dtype == getattr(torch, precision)
    assert result.gradient_norm == pytest.approx(wanted.gradient_norm, rel=0.02)
    np.testing.assert_allclose(weights(mixed), weights(full), atol=1e-3)


def test_a_float16_overflow_skips_the_update_and_the_scheduler(corpus):
    model, batch = Net(), loader_of(corpus, ByCount(9))[0]
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer := sgd(model), 1)
    trainer = sp.Trainer(
        model, optimizer, lambda *both: 100 * item_loss(*both), precision="float16", schedulers=[scheduler]
    )
    assert not trainer.step(batch).updated and np.array_equal(weights(model), weights(Net()))
    assert any(trainer.step(batch).updated for _ in range(16)) and scheduler.last_epoch == 1


def test_sparse_gradients_are_clipped(corpus):
    model = nn.Embedding(3, 1, sparse=True, _weight=torch.zeros(3, 1))
    optimizer, forward = torch.optim.SGD(model.parameters(), 1), lambda model, batch: model(batch["label"])
    trainer = sp.Trainer(model, optimizer, lambda output, _: output[:, 0], forward=forward, clip_norm=0.1)
    assert trainer.step(loader_of(corpus, ByCount(9))[0]).gradient_norm == pytest.approx(3**-0.5)
    assert np.linalg.norm(weights(model)) == pytest.approx(0.1, rel=1e-4)


def test_fit_reports_to_the_callbacks_and_the_bar(corpus, monkeypatch):
    def slow(frames, rng):
        time.sleep(0.02)
        return frames

    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    monkeypatch.setenv("COLUMNS", "100")
    model, steps, epochs = Net(), [], {}
    loader = loader_of(corpus, ByCount(4), STREAMS | {"x": Features(transforms=slow)})
    history = sp.Trainer(model, sgd(model), item_loss).fit(
        loader, 2, on_step=steps.append, on_epoch=epochs.__setitem__
    )
    assert [(s.epoch, s.step, s.num_steps) for s in steps] == [(e, n, 3) for e in range(2) for n in range(3)]
    assert history == [epochs[0], epochs[1]] and history[1].num_samples == 9
    assert history[1].loss == pytest.approx(sum(s.loss * s.num_samples for s in steps[3:]) / 9)
    last = steps[-1]
    # Each sample kept the loop waiting for at least 20 ms.
    assert 0.02 * last.samples_per_second <= last.wait_share < 1
    figures = f"loss {last.loss:.4g}, {last.samples_per_second:.0f} samples/s, {last.wait_share:.0%} waiting"
    assert figures in terminal.getvalue()


def test_a_callback_cannot_silently_restart_the_epoch(corpus):
    model, loader = Net(), loader_of(corpus, ByCount(4))
    trainer = sp.Trainer(model, sgd(model), item_loss)
    with pytest.raises(RuntimeError, match="moved or closed the training loader"):
        trainer.fit(loader, on_step=lambda _: loader.close())


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (
            lambda *both: item_loss(*both).mean(),
            r'shape \(\), not a tensor of shape \(4,\).*reduction="none"',
        ),
        (frame_loss, "PerFrame"),
        (sp.PerFrame("y", frame_loss), "none of the streams"),
        (lambda *both: item_loss(*both).detach(), "no gradient"),
    ],
)
def test_a_loss_that_cannot_be_accounted_for_is_refused(corpus, loss, message):
    model = Net()
    with pytest.raises(ValueError, match=message):
        sp.Trainer(model, sgd(model), loss).fit(loader_of(corpus, ByCount(4)))


def test_settings_that_cannot_work_are_refused(corpus):
    model = Net()
    optimizer = sgd(model)
    for optimizers, options, message in [
        (sgd(Net()), {}, "not the model's"),
        ([optimizer, sgd(model.head)], {}, "the same parameter"),
        (optimizer, {"precision": "half"}, "precision='half'"),
        (optimizer, {"clip_norm": 0}, "clip_norm=0"),
        (optimizer, {"metrics": {"loss": item_loss}}, "names other than"),
        (optimizer, {"extras": {"model": model}}, "extras cannot"),
        (optimizer, {"schedulers": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)}, "on_epoch"),
    ]:
        with pytest.raises(ValueError, match=message):
            sp.Trainer(model, optimizers, item_loss, **options)
    with pytest.raises(ValueError, match="rank 1 of 2, but this process is rank 0 of 1"):
        sp.Trainer(model, optimizer, item_loss).fit(loader_of(corpus, ByCount(4), rank=1, world_size=2))
