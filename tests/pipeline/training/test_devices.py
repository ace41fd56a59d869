"""Training on a GPU equals training on the CPU, and resumes exactly."""

import numpy as np
import pytest

import sampletables.pipeline as sp
from sampletables.pipeline import Truncated
from tests.pipeline.training.models import (
    Net,
    Recurrent,
    frame_loss,
    loader_of,
    recurrence,
    sgd,
    torch,
    weights,
)

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")]


def train(corpus, device, epochs=2, *, kind=Recurrent, dropout=0.0, path=None, precision="float32"):
    model = kind(dropout)
    trainer = sp.Trainer(
        model, sgd(model), frame_loss, clip_norm=1, device=device, precision=precision, **recurrence(model)
    )
    loader = loader_of(corpus, Truncated(4, 3), device=device)
    trainer.fit(loader, epochs, checkpoint=path)
    return np.append(weights(model), trainer.evaluate(loader).loss)


@pytest.mark.parametrize("kind", [Net, Recurrent])
@pytest.mark.parametrize(("precision", "error"), [("float32", 2e-3), ("bfloat16", 3e-2)])
def test_the_gpu_follows_the_cpu(corpus, kind, precision, error):
    found = train(corpus, "cuda", kind=kind, precision=precision)
    np.testing.assert_allclose(found, train(corpus, "cpu", kind=kind), atol=error)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_dropout_on_the_gpu_resumes_bit_for_bit(corpus, tmp_path, precision):
    options = {"dropout": 0.3, "precision": precision}
    train(corpus, "cuda", 1, path=tmp_path / "c.pt", **options)
    resumed = train(corpus, "cuda", path=tmp_path / "c.pt", **options)
    assert np.array_equal(resumed, train(corpus, "cuda", **options))


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_checkpoint_moves_between_devices(corpus, tmp_path, first, second):
    train(corpus, first, 1, path=tmp_path / "c.pt")
    np.testing.assert_allclose(train(corpus, second, path=tmp_path / "c.pt"), train(corpus, "cpu"), atol=2e-3)
