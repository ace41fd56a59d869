"""Handing batches to torch and JAX, and running inside a torch `DataLoader`."""

import pickle

import numpy as np
import pytest

from sampletables.pipeline import Audio, ByCount, Corpus, Frames, Label, Loader, LogMel, Video
from tests.support.corpora import contents, write_films

# The test process has threads of torch's own, which no forked worker uses.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    corpus = Corpus.scan(write_films(tmp_path_factory.mktemp("films"), [24, 24])).split(frames=4)
    return Loader(corpus, {"video": Video(4, size=(24, 32)), "audio": Audio(), "label": Label()}, ByCount(2))


@pytest.fixture(scope="module")
def arrays(loader, words):
    return [*loader[0].values(), Loader(words, {"mel": Audio(transforms=LogMel(8))}, Frames(9))[0]["mel"]]


def test_torch_takes_every_array_without_a_copy(arrays):
    torch = pytest.importorskip("torch")
    for array in arrays:
        tensor = torch.from_dlpack(array)
        assert tensor.data_ptr() == array.ctypes.data and np.array_equal(tensor.numpy(), array)


def test_jax_takes_every_array_without_a_copy(arrays):
    jax = pytest.importorskip("jax")
    for array in arrays:
        taken = jax.numpy.from_dlpack(array)
        assert np.array_equal(taken + 0, array)
        # JAX narrows int64 unless told otherwise, which is a copy of its own making.
        assert array.dtype == np.int64 or taken.unsafe_buffer_pointer() == array.ctypes.data


def test_a_pickled_loader_carries_on_from_its_state(loader):
    resumed = pickle.loads(pickle.dumps(loader))
    resumed.load_state_dict(loader.state_dict(after=loader[3]))
    assert [contents(batch) for batch in pickle.loads(pickle.dumps(resumed))] == [
        contents(loader[4]),
        contents(loader[5]),
    ]
    with pytest.raises(IndexError):
        loader[6]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_data_loader_gives_the_same_batches_as_tensors(loader, start_method):
    torch = pytest.importorskip("torch")
    expected = [contents(loader[step]) for step in range(len(loader))]
    batches = list(
        torch.utils.data.DataLoader(loader, None, num_workers=2, multiprocessing_context=start_method)
    )
    assert all(isinstance(batch["video"], torch.Tensor) for batch in batches)
    assert [contents(batch) for batch in batches] == expected


def test_the_workers_of_an_iterable_dataset_share_the_steps(loader):
    torch = pytest.importorskip("torch")

    class Dataset(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(loader)

    with loader:
        next(running := iter(loader))  # Forking while the parent's workers run must not hang the children.
        batches = list(
            torch.utils.data.DataLoader(Dataset(), None, num_workers=2, multiprocessing_context="fork")
        )
        assert [contents(batch) for batch in batches[1:]] == [contents(batch) for batch in running]
    assert [batch.step for batch in batches] == list(range(6))
