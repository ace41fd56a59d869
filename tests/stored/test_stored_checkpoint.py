"""A checkpoint that an earlier release wrote must resume for ever. Add a sample for a new version."""

from pathlib import Path

import pytest

import sampletables.pipeline as sp

torch = pytest.importorskip("torch")
HERE = Path(__file__).parent


class RunningSum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2))

    def forward(self, batch, state):
        sums = state[:, None] + (batch["audio"][:, 0] * 10).cumsum(1)
        return (sums * torch.rand(sums.shape))[..., None] * self.weight, sums[:, -1]


def loss(scores, batch):
    labels = batch["label"][:, None].expand(scores.shape[:2])
    return torch.nn.functional.cross_entropy(scores.transpose(1, 2), labels, reduction="none")


def new_run():
    """The sample is this run after `torch.manual_seed(1)` and three steps."""
    streams = {"audio": sp.Audio(), "label": sp.Label()}
    loader = sp.Loader(sp.Corpus.load(HERE / "index-v1.arrow"), streams, sp.Truncated(2, 8), seed=7)
    model = RunningSum()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    return sp.Trainer(model, optimizer, loss, initial_state=torch.zeros, schedulers=scheduler), loader


def test_a_checkpoint_of_version_1_resumes_to_where_its_run_ended():
    trainer, loader = new_run()
    trainer.load(HERE / "checkpoint-v1.pt", loader)
    assert (loader.epoch, loader.step) == (0, 3)
    [result] = trainer.fit(loader)
    assert (result.num_samples, result.loss) == pytest.approx((150, 0.550202), rel=1e-5)
    assert trainer.model.weight.tolist() == pytest.approx([-0.3519644, 0.3519644], rel=1e-5)
    assert list(sp.load_checkpoint(HERE / "checkpoint-v1.pt", {}, resume=False)["label"]) == ["no", "yes"]
