"""Runs whose model is lazy, sparse, used in part, or changed by a callback."""

from contextlib import suppress

import sampletables.pipeline as sp
from sampletables.pipeline import ByCount
from tests.pipeline.training.models import Net, item_loss, loader_of, nn, sgd, torch, weights


class Stop(Exception):
    pass


class Run:
    """Nine items in steps of four: at an epoch's last step, only rank 0 has a row."""

    micro_batch_rows = None

    def __init__(self):
        self.model = Net()
        self.prepare()
        self.optimizer = self.make_optimizer()

    def prepare(self):
        pass

    def make_optimizer(self):
        return sgd(self.model)

    def forward(self, model, batch):
        return model(batch)

    def after_step(self, epoch, step):
        pass

    def make_trainer(self):
        options = {"forward": self.forward, "micro_batch_rows": self.micro_batch_rows, "clip_norm": 0.5}
        return sp.Trainer(self.model, self.optimizer, item_loss, **options)

    def train(self, corpus, path=None, stop_at=None):
        def on_step(now):
            if (now.epoch, now.step) == stop_at:
                raise Stop
            self.after_step(now.epoch, now.step)

        options = {"checkpoint": path, "checkpoint_steps": 1} if path else {}
        with suppress(Stop):
            self.make_trainer().fit(loader_of(corpus, ByCount(4)), 3, on_step=on_step, **options)
        return weights(self.model)


class Unfrozen(Run):
    def prepare(self):
        self.model.body.requires_grad_(False)

    def after_step(self, epoch, step):
        if (epoch, step) == (0, 1):
            self.model.body.requires_grad_(True)


class Frozen(Run):
    def after_step(self, epoch, step):
        if (epoch, step) == (0, 1):
            self.model.body.requires_grad_(False)


class UnfrozenByTheForwardPass(Unfrozen):
    def forward(self, model, batch):
        model.body.requires_grad_(True)
        return model(batch)


class GroupAdded(Unfrozen):
    def make_optimizer(self):
        return sgd(self.model.head)

    def after_step(self, epoch, step):
        super().after_step(epoch, step)
        if (epoch, step) == (0, 1):
            self.optimizer.add_param_group({"params": self.model.body.parameters(), "lr": 0.1})


class HeadReplaced(Run):
    def after_step(self, epoch, step):
        if (epoch, step) == (0, 1):
            torch.manual_seed(torch.distributed.get_rank() if torch.distributed.is_initialized() else 0)
            self.model.head = nn.Linear(8, 3)
            self.optimizer.add_param_group({"params": self.model.head.parameters()})


class Lazy(Run):
    def prepare(self):
        self.model.head = nn.LazyLinear(3)
        torch.manual_seed(torch.distributed.get_rank() if torch.distributed.is_initialized() else 0)


class Sparse(Run):
    def prepare(self):
        self.model.table = nn.Embedding(9, 3, sparse=True)
        self.model.bag = nn.EmbeddingBag(3, 3, sparse=True)

    def make_optimizer(self):
        return torch.optim.SGD(self.model.parameters(), 0.3)

    def forward(self, model, batch):
        rows = model.table(torch.tensor(batch.ids)) + model.bag(batch["label"][:, None])
        return {"item": model(batch)["item"] + rows}


class SparseAndTied(Sparse):
    """The table's gradient is dense on the rank that has item 3, and sparse on the others."""

    def forward(self, model, batch):
        scores = super().forward(model, batch)["item"]
        if 3 in batch.ids:
            scores = scores + torch.tensor(batch.ids == 3)[:, None] * model.table.weight.mean(0)
        return {"item": scores}


class UsedByOneItem(Run):
    micro_batch_rows = 1

    def forward(self, model, batch):
        scores = model(batch)["item"]
        return {"item": scores * model.unused.weight if 3 in batch.ids else scores}


class FrozenForOneItem(Run):
    """Item 3's loss has no gradient, which is no error while other items of its step have one."""

    micro_batch_rows = 1

    def forward(self, model, batch):
        scores = model(batch)["item"]
        return {"item": scores.detach() if 3 in batch.ids and batch.step < 2 else scores}
