"""Runs under Lightning's `Trainer`, which starts the other processes itself. Run by `test_lightning.py`."""

import contextlib
import math

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.pipeline.frameworks import runs


class Model(lightning.LightningModule):
    def __init__(self, stop_at=math.inf):
        super().__init__()
        self.layer, self.stop_at = torch.nn.Linear(runs.WINDOW, 2), stop_at
        self.trained, self.validated = [], []

    def training_step(self, batch):
        if self.global_step == self.stop_at:
            raise runs.StoppedError
        self.trained.append(runs.rows_of(batch))
        audio, labels = torch.as_tensor(batch["audio"]), torch.as_tensor(batch["labels"])
        loss = torch.nn.functional.cross_entropy(self.layer(audio[:, 0]), labels)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated.append(runs.rows_of(batch))
        self.log("mean id", batch.ids.float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def make_trainer(processes, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    strategy = "ddp" if processes > 1 else "auto"
    options = {"max_epochs": 3, "enable_checkpointing": "callbacks" in options, **options}
    return lightning.Trainer(accelerator="cpu", devices=processes, strategy=strategy, **quiet, **options)


def stop_and_resume(folder, processes, stop_at, saving, make=runs.make_loader, **options):
    """The steps before the last checkpoint of a run that crashes, and those of the run that resumes it."""
    saver, first, second = ModelCheckpoint(folder / str(next(FOLDERS)), **saving), Model(stop_at), Model()
    with contextlib.suppress(runs.StoppedError):
        make_trainer(processes, callbacks=[saver], **options).fit(first, *make(folder))
    done = torch.load(saver.best_model_path, weights_only=True)["global_step"]
    assert done == len(first.trained) > 0
    make_trainer(processes, **options).fit(second, *make(folder), ckpt_path=saver.best_model_path)
    return first.trained + second.trained


def tensors(folder):
    return runs.make_loader(folder).torch(), runs.make_loader(folder).torch()


def bare(folder):
    return [runs.make_loader(folder)]


FOLDERS = iter(range(1000))
EACH_STEP = {"every_n_train_steps": 1}


def main(folder, processes):
    model, trainer = Model(), make_trainer(processes)
    train, validation = tensors(folder)  # Before there is a process group.
    trainer.fit(model, train, validation)
    record = {"whole": model.trained, "validated in fit": model.validated[:]}
    record["means"] = [trainer.validate(model, validation, verbose=False)[0]["mean id"] for _ in range(2)]

    make_trainer(processes, limit_train_batches=2).fit(model := Model(), *tensors(folder))
    record["limited"] = model.trained
    resumed = {
        "mid-epoch": (7, EACH_STEP, tensors, {}),
        "last batch": (5, EACH_STEP, tensors, {}),
        "epoch end": (10, {"save_on_train_epoch_end": True}, tensors, {}),
        "validation end": (10, {"save_on_train_epoch_end": False}, tensors, {}),
        "validation mid-epoch": (7, {"save_on_train_epoch_end": False}, tensors, {"val_check_interval": 2}),
        "by steps, mid-epoch": (7, EACH_STEP, tensors, {"max_steps": 15}),
        "by steps, last batch": (5, EACH_STEP, tensors, {"max_steps": 15}),
        "bare, mid-epoch": (7, EACH_STEP, bare, {}),
        "bare, last batch": (5, EACH_STEP, bare, {}),
        "limited, mid-epoch": (3, EACH_STEP, tensors, {"limit_train_batches": 2}),
        "limited, last batch": (2, EACH_STEP, tensors, {"limit_train_batches": 2}),
    }
    for name, (stop_at, saving, make, options) in resumed.items():
        record[name] = stop_and_resume(folder, processes, stop_at, saving, make, **options)

    stopped = make_trainer(processes, max_epochs=-1, max_steps=7)
    stopped.fit(first := Model(), *tensors(folder))
    stopped.save_checkpoint(folder / "stopped.ckpt")
    longer = make_trainer(processes, max_epochs=-1, max_steps=15)
    longer.fit(second := Model(), *tensors(folder), ckpt_path=folder / "stopped.ckpt")
    record["max_steps raised"] = first.trained + second.trained
    runs.save_record(folder, trainer.global_rank, record)
    trainer.strategy.barrier()


if __name__ == "__main__":
    main(*runs.arguments())
