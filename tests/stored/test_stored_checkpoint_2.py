"""A checkpoint of version 2 must resume for ever, with its numpy values, lazy layers and changes."""

from pathlib import Path

import numpy as np
import pytest

import sampletables.pipeline as sp

torch = pytest.importorskip("torch")
HERE = Path(__file__).parent


def forward(model, batch):
    return model[1](model[0](batch["audio"][:, 0] * 10).tanh())


def loss(scores, batch):
    return (scores - batch["label"][:, None]) ** 2


def new_run():
    """The sample is this run after `torch.manual_seed(1)`, one step, `unfreeze` and two more steps."""
    streams = {"audio": sp.Audio(), "label": sp.Label()}
    loader = sp.Loader(sp.Corpus.load(HERE / "index-v1.arrow"), streams, sp.Truncated(2, 8), seed=7)
    nn = torch.nn
    model = nn.ModuleList([nn.Linear(8, 2).requires_grad_(False), nn.LazyLinear(8), nn.LazyLinear(1)])
    optimizer = torch.optim.SGD(model[1].parameters(), np.float32(0.1), momentum=0.9)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, np.array([2, 5]), 0.5)
    return sp.Trainer(model, optimizer, loss, forward=forward, schedulers=scheduler), optimizer, loader


def unfreeze(model, optimizer):
    optimizer.add_param_group({"params": model[0].requires_grad_(True).parameters()})


def test_a_checkpoint_of_version_2_resumes_to_where_its_run_ended():
    trainer, optimizer, loader = new_run()
    trainer.load(HERE / "checkpoint-v2.pt", loader)
    assert (loader.epoch, loader.step) == (0, 3)
    assert [type(group["lr"]) for group in optimizer.param_groups] == [np.float32] * 2
    [result] = trainer.fit(loader)
    assert (result.num_samples, result.loss) == pytest.approx((150, 0.7827523), rel=1e-5)
    assert trainer.model[0].bias.tolist() == pytest.approx([0.1540269, -0.0189654], rel=1e-4)
