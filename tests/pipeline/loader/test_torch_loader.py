"""`loader.torch()`: its batches survive each framework's way of moving one, and it is never batched again."""

import copy
import pickle

import numpy as np
import pytest

from sampletables.pipeline import Audio, ByCount, Label, Loader

torch = pytest.importorskip("torch")


def make(words, batching=None, **options):
    streams = {"x": Audio(), "y": Label(), "name": Label("key", "text")}
    return Loader(words, streams, batching or ByCount(4), shuffle=False, **options)


def by_lightning(batch):
    return pytest.importorskip("lightning.fabric.utilities").move_data_to_device(batch, torch.device("meta"))


def by_accelerate(batch):
    return pytest.importorskip("accelerate.utils").send_to_device(batch, "meta")


def by_rebuilding(batch):
    """As Hugging Face's `Trainer` and `DistributedDataParallel` do."""
    return type(batch)({name: v.to("meta") if torch.is_tensor(v) else v for name, v in batch.items()})


def test_a_batch_holds_the_loader_s_own_memory_as_tensors(words):
    batch = (loader := make(words))[0]
    tensors = loader.torch().convert(batch)
    assert tensors["x"].data_ptr() == batch["x"].ctypes.data and tensors["name"] == batch["name"]
    assert np.array_equal(tensors.masks["x"], batch.masks["x"]) and tensors.num_samples == 4


@pytest.mark.parametrize("move", [by_lightning, by_accelerate, by_rebuilding, lambda batch: batch.to("meta")])
def test_ids_lengths_and_masks_survive_a_move_to_a_device(words, move):
    moved = move(next(iter(make(words).torch())))
    assert moved["x"].is_meta and moved["y"].is_meta and moved["name"][0] == "no/00_a"
    assert moved.ids.tolist() == [0, 1, 2, 3] and moved.lengths["x"].tolist() == [400, 500, 600, 700]
    assert moved.masks["x"].is_meta and moved.masks["x"].shape == (4, 700)


def test_lightning_s_precision_converts_the_values(words):
    plugin = pytest.importorskip("lightning.pytorch.plugins").DoublePrecision()
    batch = plugin.convert_input(next(iter(make(words).torch())))
    assert batch["x"].dtype == torch.float64 and batch.masks["x"].sum(1).tolist() == [400, 500, 600, 700]


@pytest.mark.parametrize("again", [copy.copy, copy.deepcopy, lambda batch: pickle.loads(pickle.dumps(batch))])
def test_a_copied_batch_can_still_be_moved(words, again):
    assert by_rebuilding(again(next(iter(make(words).torch())))).ids.tolist() == [0, 1, 2, 3]


def test_some_rows_of_a_batch_move_with_their_own_ids(words):
    assert by_rebuilding(next(iter(make(words).torch())).rows(1, 3)).ids.tolist() == [1, 2]


def test_a_bare_batch_can_be_rebuilt_from_its_values(words):
    batch = make(words)[0]
    assert type(batch)(dict(batch))["x"] is batch["x"]


def test_the_transform_comes_before_the_device(words):
    batches = make(words).torch(transform=lambda batch: (batch["x"], float(batch["y"].sum())), device="meta")
    assert [(sound.is_meta, labels) for sound, labels in batches] == [(True, 0), (True, 2), (True, 4)]
    with pytest.raises(TypeError, match="returned None"):
        list(make(words).torch(transform=lambda batch: None))


def test_batches_are_pinned_where_there_is_an_accelerator(words):
    if torch.accelerator.is_available():
        assert next(iter(make(words).torch(pin_memory=True)))["x"].is_pinned()
    else:
        with pytest.warns(UserWarning, match="pin_memory=True does nothing"):
            assert len(list(make(words).torch(pin_memory=True))) == 3


def test_an_empty_batch_warns_and_drop_last_prevents_it(words):
    with pytest.warns(UserWarning, match="fewer items than there are ranks.*drop_last=True"):
        assert [len(b.ids) for b in make(words, ByCount(11), rank=1, world_size=2).torch()] == [5, 0]
    full = make(words, ByCount(11, drop_last=True), rank=1, world_size=2)
    assert [len(batch.ids) for batch in full.torch()] == [5]


def test_a_framework_that_counted_once_is_refused_an_epoch_of_another_length(words):
    batches = make(words, ByCount([4, 4, 3])).torch()
    batches.sampler.set_epoch(1)
    with pytest.raises(ValueError, match="epoch 2 has 4 steps, but the framework counted 3"):
        batches.sampler.set_epoch(2)


def test_batching_the_batches_names_the_right_way(words):
    with pytest.raises(TypeError, match=r"give loader\.torch\(\) to Lightning"):
        list(torch.utils.data.DataLoader(make(words).torch(), batch_size=2))
    with pytest.warns(UserWarning, match="batched and sharded again"):
        list(torch.utils.data.DataLoader(make(words), batch_size=2, collate_fn=list))
