"""A model that changes as it trains ends the same on any number of ranks, and after a resume."""

import numpy as np
import pytest

import sampletables.pipeline as sp
from sampletables.pipeline import ByCount, Frames
from tests.pipeline.training import changing
from tests.pipeline.training.models import Net, item_loss, loader_of, nn, on_ranks, sgd, torch, weights

RESUMABLE = [changing.Unfrozen, changing.Frozen, changing.GroupAdded, changing.Lazy, changing.Sparse]
RESUMED_ON_RANKS = [changing.GroupAdded, changing.Lazy]
RUNS = [
    *RESUMABLE,
    changing.UnfrozenByTheForwardPass,
    changing.HeadReplaced,
    changing.SparseAndTied,
    changing.UsedByOneItem,
    changing.FrozenForOneItem,
]


def resumed(kind, corpus, path):
    """The second resume shows that a resumed run hands the changes on."""
    for stop_at in [(1, 1), (2, 0)]:
        kind().train(corpus, path, stop_at)
    return kind().train(corpus, path)


def refusals(corpus):
    batch, messages = loader_of(corpus, ByCount(4))[0], []
    one_sided, never_called = changing.Run(), changing.Run()
    never_called.model.spare = nn.LazyLinear(2)
    trainers = one_sided.make_trainer(), never_called.make_trainer()
    one_sided.model.head.requires_grad_(trainers[0].rank != 1)
    for trainer in trainers:
        with pytest.raises(ValueError) as caught:
            trainer.step(batch)
        messages.append(str(caught.value))
    return messages


def evaluate_lazy(corpus, rank=0):
    """One frame a step, so that no other rank ever calls the model."""
    torch.manual_seed(rank)
    model = nn.Sequential(nn.Linear(2, 4), nn.LazyBatchNorm1d(), nn.LazyLinear(1))
    trainer = sp.Trainer(model, sgd(model), lambda out, _: out[:, 0], forward=lambda m, b: m(b["x"]))
    return np.append(trainer.evaluate(loader_of(corpus[:2], Frames(1))).loss, weights(model))


def everything(corpus, folder):
    return {
        "whole": {kind: kind().train(corpus) for kind in RUNS},
        "resumed": {kind: resumed(kind, corpus, folder / kind.__name__) for kind in RESUMED_ON_RANKS},
        "evaluated": evaluate_lazy(corpus, torch.distributed.get_rank()),
        "refusals": refusals(corpus),
    }


def test_changing_models_train_and_resume_on_three_ranks_as_on_one(corpus, tmp_path):
    ranks = on_ranks(3, everything, corpus, tmp_path)
    for kind in RUNS:
        first = ranks[0]["whole"][kind]
        np.testing.assert_allclose(first, kind().train(corpus), atol=2e-6, err_msg=kind.__name__)
        assert all(np.array_equal(rank["whole"][kind], first) for rank in ranks), kind
    for rank in ranks:
        for kind in RESUMED_ON_RANKS:
            assert np.array_equal(rank["resumed"][kind], rank["whole"][kind]), kind
        np.testing.assert_allclose(rank["evaluated"], evaluate_lazy(corpus), atol=1e-6)
        one_sided, never_called = rank["refusals"]
        assert "'head.weight' is trainable" in one_sided and "on rank 1" in one_sided
        assert "['spare.weight', 'spare.bias'] were not reached" in never_called


class NoMoreDropout(changing.Run):
    def prepare(self):
        self.model = Net(dropout=0.5)

    def after_step(self, epoch, step):
        if (epoch, step) == (0, 1):
            self.model.body.eval()


class NamedGroupAdded(changing.Run):
    def make_optimizer(self):
        return torch.optim.Adam(self.model.head.named_parameters("head"))

    def after_step(self, epoch, step):
        if (epoch, step) == (0, 1):
            self.optimizer.add_param_group({"params": self.model.body.named_parameters("body"), "lr": 0.1})


@pytest.mark.parametrize("kind", [*RESUMABLE, NoMoreDropout, NamedGroupAdded])
def test_a_changing_model_resumes_bit_for_bit(corpus, tmp_path, kind):
    assert np.array_equal(resumed(kind, corpus, tmp_path / "c.pt"), kind().train(corpus))


def in_phases(corpus, path, stop_at=None):
    """The program unfreezes the body, a callback freezes it again, and the program unfreezes it again."""
    run, loader = changing.Unfrozen(), loader_of(corpus, ByCount(4))

    def on_step(now):
        if (now.epoch, now.step) == stop_at:
            raise changing.Stop
        if (now.epoch, now.step) == (1, 0):
            run.model.body.requires_grad_(False)

    trainer, options = run.make_trainer(), {"checkpoint": path, "checkpoint_steps": 1} if path else {}
    for epochs in (1, 2, 3):
        trainer.fit(loader, epochs, on_step=on_step, **options)
        run.model.body.requires_grad_(True)
    return weights(run.model)


@pytest.mark.parametrize("stop_at", [(0, 1), (1, 0), (1, 2), (2, 0), (2, 2)])
def test_a_checkpoint_does_not_undo_what_the_program_changes_between_fits(corpus, tmp_path, stop_at):
    with pytest.raises(changing.Stop):
        in_phases(corpus, tmp_path / "c.pt", stop_at)
    assert np.array_equal(in_phases(corpus, tmp_path / "c.pt"), in_phases(corpus, None))


def test_what_was_frozen_throughout_is_for_the_next_program_to_choose(corpus, tmp_path):
    first, second = changing.Run(), changing.Run()
    trainer = first.make_trainer()
    first.model.body.requires_grad_(False)
    trainer.fit(loader_of(corpus, ByCount(4)), checkpoint=tmp_path / "c.pt")
    second.train(corpus, tmp_path / "c.pt")
    assert not np.array_equal(weights(second.model.body), weights(first.model.body))


def test_a_refused_checkpoint_repeats_none_of_its_changes(corpus, tmp_path):
    changing.GroupAdded().train(corpus, tmp_path / "c.pt")
    run = changing.GroupAdded()
    with pytest.raises(sp.CheckpointError, match="seed"):
        run.make_trainer().load(tmp_path / "c.pt", loader_of(corpus, ByCount(4), seed=1))
    assert len(run.optimizer.param_groups) == 1 and not run.model.body[0].weight.requires_grad


def test_a_group_that_the_checkpoint_lacks_is_refused_with_the_remedy(corpus, tmp_path):
    run, loader = changing.GroupAdded(), loader_of(corpus, ByCount(4))
    trainer = run.make_trainer()
    trainer.fit(loader, checkpoint=tmp_path / "c.pt")
    run.after_step(0, 1)
    with pytest.raises(sp.CheckpointError, match=r"group 1, parameter 0 was absent.*in a callback"):
        trainer.fit(loader, 2, checkpoint=tmp_path / "c.pt")


def test_a_later_group_from_outside_the_model_is_refused(corpus):
    model = Net()
    trainer = sp.Trainer(model, optimizer := sgd(model), item_loss)
    optimizer.add_param_group({"params": [nn.Parameter(torch.ones(()))]})
    with pytest.raises(ValueError, match="not the model's"):
        trainer.step(loader_of(corpus, ByCount(4))[0])


def test_a_replaced_layer_leaves_no_gradient_to_be_clipped_with_the_rest(corpus):
    run = changing.HeadReplaced()
    old = run.model.head
    run.train(corpus)
    assert old.weight.grad is None


def test_a_lazy_layer_that_was_never_called_is_saved_as_lazy(tmp_path):
    def new():
        return nn.ModuleList([nn.LazyLinear(2), nn.LazyBatchNorm1d(), nn.LazyLinear(3)])

    saved, loaded = new(), new()
    saved[1](saved[0](torch.rand(5, 4)))
    sp.save_checkpoint(tmp_path / "c.pt", {"model": saved, "optimizer": sgd(saved)})
    sp.load_checkpoint(tmp_path / "c.pt", {"model": loaded, "optimizer": sgd(loaded)})
    assert np.array_equal(weights(loaded[:2]), weights(saved[:2])) and loaded[2].has_uninitialized_params()
    loaded[2](torch.rand(1, 2))
    with pytest.raises(sp.CheckpointError, match=r"2.weight was lazy and is now \(3, 2\)"):
        sp.load_checkpoint(tmp_path / "c.pt", {"model": loaded}, resume=False)
