"""Checkpoints in a loop of the user's own, and the refusal of those that are damaged or do not fit."""

import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sampletables.pipeline as sp
from sampletables.pipeline import ByCount, Truncated
from tests.pipeline.training.models import Net, loader_of, nn, sgd, torch, weights


def parts_of(corpus, model=None, **options):
    model = model or Net()
    return {"model": model, "optimizer": sgd(model), "loader": loader_of(corpus, ByCount(4), **options)}


@pytest.fixture
def path(corpus, tmp_path):
    sp.save_checkpoint(tmp_path / "saved.pt", parts_of(corpus, Net(seed=1)))
    return tmp_path / "saved.pt"


def test_torch_alone_loads_it_with_weights_only(path):
    contents, model = torch.load(path, weights_only=True), Net()
    model.load_state_dict(contents["parts"]["model"])
    assert np.array_equal(weights(model), weights(Net(seed=1)))
    assert contents["label_maps"]["loader"]["label"] == ["0", "1", "2"]
    assert zipfile.ZipFile(path).comment.startswith(b"sampletables checkpoint, version 2, sha256 ")


def test_the_model_alone_loads_with_its_label_maps_and_leaves_the_generators(path):
    model = Net()
    before = torch.get_rng_state()
    assert list(sp.load_checkpoint(path, {"model": model}, resume=False)["label"]) == ["0", "1", "2"]
    assert np.array_equal(before, torch.get_rng_state())
    assert np.array_equal(weights(model), weights(Net(seed=1)))


def test_a_compiled_model_is_saved_as_the_plain_one(tmp_path):
    sp.save_checkpoint(tmp_path / "c.pt", {"model": torch.compile(Net(seed=1), backend="eager")})
    sp.load_checkpoint(tmp_path / "c.pt", {"model": (model := Net())})
    assert np.array_equal(weights(model), weights(Net(seed=1)))


def test_every_sort_of_generator_goes_on_where_it_was(tmp_path):
    own = {"t": torch.Generator(), "n": np.random.Generator(np.random.MT19937(1)), "p": random.Random(1)}

    def draw():
        shared = torch.rand(1).item(), np.random.randn(), random.gauss()
        return *shared, torch.rand(1, generator=own["t"]).item(), own["n"].random(), own["p"].random()

    draw()
    sp.save_checkpoint(tmp_path / "c.pt", own)
    wanted = draw()
    sp.load_checkpoint(tmp_path / "c.pt", own)
    assert draw() == wanted


def test_any_changed_byte_and_any_cut_is_refused(corpus, path):
    data, parts = path.read_bytes(), parts_of(corpus)
    for place in [*range(0, len(data), 97), *range(len(data) - 130, len(data))]:
        for damaged in data[:place], data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(
                sp.CheckpointError, match=r"saved\.pt: is (damaged|cut short|a checkpoint of)"
            ):
                sp.load_checkpoint(path, parts)


def test_a_later_version_is_refused_by_name(corpus, path):
    path.write_bytes(path.read_bytes().replace(b"checkpoint, version 2", b"checkpoint, version 3"))
    with pytest.raises(sp.CheckpointError, match="version 3; upgrade"):
        sp.load_checkpoint(path, parts_of(corpus))


def test_a_mismatch_is_refused_with_its_reason_and_changes_nothing(corpus, path):
    wider, model = Net(), Net()
    wider.head = nn.Linear(8, 4)
    relabelled = corpus.join({key: "abc"[int(key) % 3] for key in corpus.column("key")})
    for parts, reason in [
        (parts_of(corpus, wider), r"head.weight was \(3, 8\) and is now \(4, 8\)"),
        (
            parts_of(corpus, model) | {"optimizer": torch.optim.Adam(model.parameters())},
            "was SGD and is now Adam",
        ),
        (parts_of(corpus, model) | {"optimizer": sgd(model.head)}, "group 0, parameter 0 was"),
        (parts_of(corpus, seed=1), "another seed"),
        (parts_of(corpus[1:]), "another corpus"),
        (parts_of(relabelled), r"classes of 'label' were 3, with \['0', '1', '2'\].*\['a', 'b', 'c'\]"),
        (parts_of(corpus) | {"more": Net()}, "give the same"),
        ({"model": model}, "resume=False"),
    ]:
        before = weights(parts["model"])
        with pytest.raises(sp.CheckpointError, match=rf"saved\.pt: does not fit this run: .*{reason}"):
            sp.load_checkpoint(path, parts)
        assert np.array_equal(weights(parts["model"]), before)


def test_a_state_that_would_not_load_never_replaces_a_checkpoint(corpus, path):
    parts, before = parts_of(corpus), path.read_bytes()
    parts["optimizer"].param_groups[0]["where"] = Path("somewhere")
    with pytest.raises(sp.CheckpointError, match="PosixPath, which weights_only=True would not load"):
        sp.save_checkpoint(path, parts)
    assert path.read_bytes() == before


def test_recurrent_state_works_alone_on_the_loaders_own_batches(corpus):
    state, sums = sp.RecurrentState(lambda rows: {"sum": torch.zeros(rows)}), {}
    for batch in loader_of(corpus, Truncated(4, 2)):
        total = state.get(batch)["sum"] + torch.from_dlpack(batch["x"])[..., 1].sum(1)
        state.put(batch, {"sum": total})
        sums.update(zip(batch.ids[batch.end].tolist(), total[batch.end].tolist(), strict=True))
    assert sums == {item: sum(range(length)) for item, length in enumerate(corpus.column("num_features"))}
