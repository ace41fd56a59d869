"""Runs under Hugging Face's `Trainer` and under Accelerate alone. Run by `test_hugging_face.py`."""

import contextlib
import math

import torch
from accelerate import Accelerator
from transformers import Trainer, TrainingArguments

from sampletables.pipeline import HuggingFaceMixin
from tests.pipeline.frameworks import runs


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(runs.WINDOW, 2)

    def forward(self, audio, labels):
        logits = self.layer(audio[:, 0])
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


class Recording(Trainer):
    def __init__(self, folder, stop_at=math.inf, settings=None, **options):
        usual = {"num_train_epochs": 3, "save_strategy": "no", "use_cpu": True, "disable_tqdm": True}
        super().__init__(Model(), TrainingArguments(folder, **usual | (settings or {})), **options)
        self.stop_at, self.trained = stop_at, []

    def compute_loss(self, model, inputs, *arguments, **options):
        if model.training:
            if self.state.global_step == self.stop_at:
                raise runs.StoppedError
            self.trained.append(runs.rows_of(inputs))
        return super().compute_loss(model, inputs, *arguments, **options)


class Mixed(HuggingFaceMixin, Recording):
    pass


class Overridden(Recording):
    def get_train_dataloader(self):
        return self.train_dataset.torch()


def stop_and_resume(kind, folder, name, stop_at, **settings):
    settings |= {"save_strategy": "steps", "save_steps": stop_at}
    first = kind(folder / name, stop_at, settings, train_dataset=runs.make_loader(folder))
    with contextlib.suppress(runs.StoppedError):
        first.train()
    first.accelerator.wait_for_everyone()
    second = kind(folder / name, settings=settings, train_dataset=runs.make_loader(folder))
    second.train(resume_from_checkpoint=str(folder / name / f"checkpoint-{stop_at}"))
    assert first.trained and second.trained
    return first.trained + second.trained


def evaluation(folder):
    """17 items in steps of 4 leave the last step one row, and so the second rank none."""
    loader = runs.make_loader(folder, items=17)
    trainer = Mixed(folder / "out", eval_dataset=loader, compute_metrics=lambda p: {"rows": len(p.label_ids)})
    first, second, predicted = trainer.evaluate(), trainer.evaluate(), trainer.predict(loader.torch())
    alone = list(runs.make_loader(folder, items=17, world_size=1).torch())
    audio, labels = (torch.cat([batch[name] for batch in alone]) for name in ("audio", "labels"))
    expected = Model()(audio, labels)
    return {
        "rows": first["eval_rows"],
        "losses": [first["eval_loss"], second["eval_loss"], expected["loss"].item()],
        "labels": [predicted.label_ids.tolist(), labels.tolist()],
        "logits": [predicted.predictions.ravel().tolist(), expected["logits"].ravel().tolist()],
    }


def refusal(folder, dataset):
    try:
        Trainer(Model(), Recording(folder / "out").args, train_dataset=dataset).train()
    except TypeError as error:
        return str(error)
    return "it trained"


def accelerated(folder, stop_at=math.inf, resume=None):
    """Accelerate's own loop. Returns each step's rows, and whether the step ended an accumulation."""
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Model()
    optimizer, loader = torch.optim.SGD(model.parameters(), 0.1), runs.make_loader(folder)
    model, optimizer, batches = accelerator.prepare(model, optimizer, loader.torch(device=accelerator.device))
    accelerator.register_for_checkpointing(batches)
    rest, steps, synced = batches, [], []
    if resume == "state":
        accelerator.load_state(folder / "accelerate")
    if resume == "skip":
        batches.set_epoch(1)
        rest = accelerator.skip_first_batches(batches, 2)
    while loader.epoch * runs.STEPS + loader.step < 3 * runs.STEPS:
        for batch in rest:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                optimizer.zero_grad()
            steps.append(runs.rows_of(batch))
            synced.append(accelerator.sync_gradients)
            if len(steps) == stop_at:
                accelerator.save_state(folder / "accelerate")
                accelerator.wait_for_everyone()
                return steps, synced
        rest = batches
    return steps, synced


def main(folder, processes):
    train, held_out = runs.make_loader(folder), runs.make_loader(folder)  # Before there is a process group.
    settings = {"eval_strategy": "steps", "eval_steps": 3}
    trainer = Mixed(folder / "out", settings=settings, train_dataset=train, eval_dataset=held_out)
    trainer.train()
    assert trainer.args.world_size == processes
    record = {
        "whole": trainer.trained,
        "mid-epoch": stop_and_resume(Mixed, folder, "a", 7),
        "last batch": stop_and_resume(Mixed, folder, "b", 5),
        "accumulating": stop_and_resume(Mixed, folder, "c", 4, gradient_accumulation_steps=2),
        "without the mixin": stop_and_resume(Overridden, folder, "d", 7),
        "evaluation": evaluation(folder),
    }
    record["accelerate"], record["synced"] = accelerated(folder)
    for name, stop_at in {"accelerate, last batch": 5, "accelerate, mid-epoch": 7}.items():
        record[name] = accelerated(folder, stop_at)[0] + accelerated(folder, resume="state")[0]
    record["accelerate, skipping"] = record["accelerate"][:7] + accelerated(folder, resume="skip")[0]
    record["refusals"] = [refusal(folder, train), refusal(folder, train.torch())]
    runs.save_record(folder, trainer.args.process_index, record)
    trainer.accelerator.wait_for_everyone()


if __name__ == "__main__":
    main(*runs.arguments())
