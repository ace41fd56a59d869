"""However a corpus is cut into chunks, each item's file holds what the model gives for that item alone."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile

from sampletables.pipeline import (
    Audio,
    AudioDecoder,
    Context,
    Corpus,
    Features,
    Label,
    LogMel,
    OfflineEvaluator,
    Video,
    VideoDecoder,
    read_htk,
    write_htk,
)
from tests.support.corpora import feature_corpus, write_films, write_words
from tests.support.paths import CASES

LENGTHS = [1, 7, 1, 1, 12, 2, 5, 1]
WEIGHTS = np.array([1, 10, 100, 1000], np.float32)
X, Y = {"x": Features()}, {"y": "npy"}


def identity(chunk):
    return chunk["x"]


def filtered(frames):
    """Each frame from two before it and one after, written out plainly."""
    last = len(frames) - 1
    return np.array(
        [
            sum(w * frames[min(max(t + n - 2, 0), last)] for n, w in enumerate(WEIGHTS))
            for t in range(last + 1)
        ]
    )


def stacked_model(chunk):
    return np.einsum("tcd,c->td", chunk["x"], WEIGHTS)


def same_length_model(chunk):
    return sum(weight * np.roll(chunk["x"], 2 - n, axis=0) for n, weight in enumerate(WEIGHTS))


def shortening_model(chunk):
    result = same_length_model(chunk)[2:-1]
    chunk["x"][:] = np.nan
    return result


@pytest.mark.parametrize(
    ("model", "transforms", "context"),
    [(stacked_model, Context(2, 1), (0, 0)), (same_length_model, (), (2, 1)), (shortening_model, (), (2, 1))],
)
def test_every_chunk_size_equals_item_by_item(tmp_path, model, transforms, context):
    corpus = feature_corpus(tmp_path / "in", LENGTHS)
    inputs = {"x": Features(transforms=transforms)}
    for size in [*range(1, sum(LENGTHS) + sum(context) * len(LENGTHS) + 2), 10**12]:
        job = OfflineEvaluator(
            model,
            corpus,
            inputs,
            Y,
            tmp_path / str(size),
            chunk_frames=size,
            context=context,
            workers=size % 2,
        )
        report = job.run()
        assert (report.written, report.frames) == (len(LENGTHS), sum(LENGTHS))
        for item in corpus:
            assert np.array_equal(np.load(job.path(item.key, "y")), filtered(np.load(item.path))), size


def test_short_items_are_gathered_and_long_ones_cut(tmp_path):
    sizes = []

    def model(chunk):
        sizes.append(len(chunk["x"]))
        return chunk["x"]

    OfflineEvaluator(model, feature_corpus(tmp_path / "in", LENGTHS), X, Y, tmp_path, chunk_frames=8).run()
    assert sizes == [8, 8, 8, 6]


def test_memory_follows_the_chunk_and_not_the_item(tmp_path):
    np.save(tmp_path / "long.npy", np.ones((100_000, 64), np.float32))
    corpus, outputs = Corpus.scan(tmp_path), {"y": "htk"}
    job = OfflineEvaluator(identity, corpus, X, outputs, tmp_path / "out", chunk_frames=500, context=(3, 3))
    tracemalloc.start()
    job.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert read_htk(job.path("long", "y")).data.sum(dtype=np.float64) == 6_400_000
    assert peak < 25 * 500 * 64 * 4  # an eighth of the item


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_several_inputs_and_outputs_from_audio(tmp_path, size):
    corpus, mel = Corpus.scan(write_words(tmp_path / "in", 4)), LogMel(8, hop_length=100)

    def model(chunk):
        return {"mel": chunk["mel"], "label": chunk["label"], "unwanted": None}

    inputs, outputs = {"label": Label(), "mel": Audio(transforms=mel)}, {"mel": "htk", "label": "npy"}
    OfflineEvaluator(model, corpus, inputs, outputs, tmp_path / "a/b", chunk_frames=size).run()
    for item in corpus:
        wanted = mel(AudioDecoder(item.path).get_all_samples().data, 8000)
        stored = (tmp_path / f"a/b/mel/{item.key}.htk").read_bytes()
        assert np.frombuffer(stored[:12], ">u4").tolist() == [len(wanted), 125_000, 32 << 16 | 9]
        np.testing.assert_allclose(np.frombuffer(stored[12:], ">f4").reshape(-1, 8), wanted, atol=1e-4)
        labels = np.load(tmp_path / f"a/b/label/{item.key}.npy")
        assert labels.dtype == np.int64 and labels.tolist() == [item.label == "yes"] * len(wanted)


def test_raw_audio_has_time_first_and_the_period_of_a_sample(tmp_path):
    corpus = Corpus.scan(write_words(tmp_path / "in", 2))
    job = OfflineEvaluator(identity, corpus, {"x": Audio()}, {"y": "htk"}, tmp_path, chunk_frames=333)
    job.run()
    for item in corpus:
        stored = read_htk(job.path(item.key, "y"))
        assert np.array_equal(stored.data, soundfile.read(item.path, always_2d=True)[0])
        assert stored.period_seconds == 1 / 8000


def test_video_frames_and_their_period(tmp_path):
    corpus = Corpus.scan(write_films(tmp_path / "in", [15, 1, 8]))
    inputs, outputs = {"x": Video(stride=2)}, {"y": "npy", "z": "htk"}
    job = OfflineEvaluator(
        lambda chunk: dict.fromkeys("yz", chunk["x"][:, :, :8]),
        corpus,
        inputs,
        outputs,
        tmp_path,
        chunk_frames=3,
    )
    job.run()
    for item in corpus:
        wanted = VideoDecoder(item.path).get_frames_at(range(0, item.num_frames, 2)).data[:, :, :8]
        assert np.array_equal(np.load(job.path(item.key, "y")), wanted)
        assert np.array_equal(read_htk(job.path(item.key, "z")).data, wanted.reshape(len(wanted), -1))
        assert read_htk(job.path(item.key, "z")).period_seconds == 0.08


def test_each_feature_file_keeps_its_period_unless_one_is_given(tmp_path):
    write_htk(tmp_path / "a.htk", np.ones((3, 2)), period_seconds=0.02)
    write_htk(tmp_path / "b.htk", np.ones((3, 2)), period_seconds=0.005)
    corpus = Corpus.scan(tmp_path)
    for given, wanted in [(None, [0.02, 0.005]), (0.03, [0.03, 0.03])]:
        job = OfflineEvaluator(identity, corpus, X, {"y": "htk"}, tmp_path / str(given), period_seconds=given)
        job.run()
        assert [read_htk(job.path(key, "y")).period_seconds for key in "ab"] == wanted


def test_uneven_video_has_no_htk_period(tmp_path):
    corpus = Corpus.scan([CASES / "v_vfr_dropped_frames.mp4"])
    with pytest.raises(ValueError, match=r"v_vfr_dropped_frames.*no even one"):
        OfflineEvaluator(identity, corpus, {"x": Video()}, {"y": "htk"}, tmp_path)


def noisy(frames, rng):
    return frames + rng.random()


def test_parts_run_from_a_pickle_equal_one_run(tmp_path):
    corpus, inputs = feature_corpus(tmp_path / "in", LENGTHS), {"x": Features(transforms=noisy)}
    whole, parts = (OfflineEvaluator(identity, corpus, inputs, Y, tmp_path / n, chunk_frames=4) for n in "ab")
    reports = [
        pickle.loads(pickle.dumps(parts)).run(items) for items in ([6, 1, 4], [], range(2, 4), [0, 5, 7])
    ]
    assert sum(reports[1:], reports[0]) == whole.run()
    for key in corpus.column("key"):
        assert whole.path(key, "y").read_bytes() == parts.path(key, "y").read_bytes()


def test_torch_is_not_imported():
    code = (
        "import sys; from sampletables.pipeline import *; OfflineEvaluator; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
