"""A checkpoint gives back the numpy values of a state, and a save that fails says why."""

import errno
import gc
import io
from collections import Counter

import numpy as np
import pytest

import sampletables.pipeline as sp
from sampletables import atomic
from tests.pipeline.training.models import Net, torch


class Holder:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_a_schedule_written_with_numpy_resumes_bit_for_bit(tmp_path):
    def new():
        optimizer = torch.optim.SGD(Net().parameters(), np.float32(0.3))
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, np.arange(1, 9, 2), 0.7)
        return {"optimizer": optimizer, "scheduler": scheduler}

    def rates(parts, steps):
        for _ in range(steps):
            parts["optimizer"].step()
            parts["scheduler"].step()
            yield float(parts["optimizer"].param_groups[0]["lr"])

    first, second = new(), new()
    list(rates(first, 2))
    sp.save_checkpoint(tmp_path / "c.pt", first)
    sp.load_checkpoint(tmp_path / "c.pt", second)
    assert list(rates(second, 6)) == list(rates(first, 6))


def test_numpy_values_anywhere_in_a_state_come_back(tmp_path):
    arrays = [np.eye(3, dtype=">f4")[::2], np.array(["no", "yes"]), np.zeros((0, 2), np.uint16), np.array(1)]
    arrays += [np.float16(0.1), np.datetime64("2020-01-02")]
    keyed = {(np.int32(1), np.str_("a")): {np.int64(4)}, np.float32(0.5): Counter(np.array([2, 2]))}
    saved, loaded = Holder({"arrays": arrays, "keyed": keyed}), Holder()
    sp.save_checkpoint(tmp_path / "c.pt", {np.str_("part"): saved})
    sp.load_checkpoint(tmp_path / "c.pt", {"part": loaded})
    assert loaded.state["keyed"] == {(1, "a"): {4}, 0.5: Counter({2: 2})}
    assert saved.state["arrays"] is arrays
    for found, wanted in zip(loaded.state["arrays"], arrays, strict=True):
        assert type(found) is type(wanted) and found.dtype == wanted.dtype and np.array_equal(found, wanted)


def test_an_array_of_objects_is_refused(tmp_path):
    with pytest.raises(sp.CheckpointError, match="ndarray, which weights_only=True would not load"):
        sp.save_checkpoint(tmp_path / "c.pt", {"part": Holder(np.array([None]))})


@pytest.mark.parametrize("kind", [OSError, KeyboardInterrupt, SystemExit])
def test_whatever_stops_any_write_is_raised_and_leaves_the_old_file(tmp_path, monkeypatch, kind):
    path, parts = tmp_path / "c.pt", {"model": torch.nn.Linear(2, 2)}
    writes, failing = 0, None

    class File(io.BufferedWriter):
        def write(self, data):
            nonlocal writes
            writes += 1
            if writes == failing:
                raise kind(errno.ENOSPC, "No space left on device")
            return super().write(data)

    monkeypatch.setattr(atomic, "open", lambda name, mode: File(io.FileIO(name, mode)), raising=False)
    sp.save_checkpoint(path, parts)
    before = path.read_bytes()
    for failing in range(1, writes + 1, 3):  # noqa: B007
        writes = 0
        try:
            raise LookupError("the program saves while it handles another error")
        except LookupError:
            with pytest.raises(kind, match=r"No space.*c\.pt" if kind is OSError else "No space"):
                sp.save_checkpoint(path, parts)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_an_interrupt_before_torch_ends_its_zip_does_not_abort_the_process(tmp_path, monkeypatch):
    def interrupt(writer):
        raise KeyboardInterrupt

    monkeypatch.setattr(torch.serialization._open_zipfile_writer_buffer, "__enter__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sp.save_checkpoint(tmp_path / "c.pt", {})
    gc.collect()
    assert not list(tmp_path.iterdir())
