"""`Frames` and `Truncated` give slices of whole transformed items, and stored features."""

import shutil

import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline import (
    Audio,
    Context,
    Corpus,
    Features,
    Frames,
    Label,
    Loader,
    LogMel,
    Truncated,
    Video,
    write_htk,
)
from sampletables.pipeline.streams import caches
from tests.support.corpora import feature_corpus, whole_batch
from tests.support.signals import read_barcode, read_barcodes

LENGTHS = [5, 1, 0, 9, 2]


@pytest.fixture(params=["cached", "no room"])
def any_cache(request, monkeypatch):
    if request.param == "no room":
        monkeypatch.setattr(caches, "SEQUENCE_BYTES", 0)


def scale(values, rng):
    return values * rng.random(dtype=np.float32)


def test_context_never_crosses_into_another_item(tmp_path, any_cache):
    corpus = feature_corpus(tmp_path, LENGTHS).join({f"{i:02}": [i + 1] * n for i, n in enumerate(LENGTHS)})
    seen = []
    for batch in Loader(
        corpus, {"x": Features(transforms=Context(2, 1)), "y": Label(kind="frames")}, Frames(4)
    ):
        assert (
            batch["x"].shape == (batch.num_samples, 4, 2) and batch["y"].tolist() == (batch.ids + 1).tolist()
        )
        for item, t, stack in zip(batch.ids, batch.positions, batch["x"], strict=True):
            assert stack.tolist() == [[item, min(max(t + d, 0), LENGTHS[item] - 1)] for d in (-2, -1, 0, 1)]
            seen.append((item, t))
    assert seen != sorted(seen) == [(item, t) for item, length in enumerate(LENGTHS) for t in range(length)]


@pytest.mark.parametrize(
    "transforms",
    [[LogMel(6), Context(3, 0)], [LogMel(6, center=False)], [scale, LogMel(6), scale, Context(0, 2)]],
    ids=["centred", "uncentred", "functions"],
)
@pytest.mark.parametrize("packing", [Frames(32), Truncated(3, 4)], ids=["Frames", "Truncated"])
def test_pieces_are_slices_of_the_whole_transformed_item(words, any_cache, packing, transforms):
    whole = whole_batch(words, mel=Audio(transforms=transforms))
    rebuilt = np.zeros_like(whole["mel"])
    for batch in Loader(words, {"mel": Audio(transforms=transforms)}, packing):
        pieces = batch["mel"][:, None] if batch.begin is None else batch["mel"]
        for item, start, length, piece in zip(
            batch.ids, batch.positions, batch.lengths["mel"], pieces, strict=True
        ):
            rebuilt[item, start : start + length] += piece[:length]
    np.testing.assert_allclose(rebuilt, whole["mel"], atol=1e-4)


def test_truncated_rows_have_flags_and_gaps(tmp_path):
    corpus = feature_corpus(tmp_path, LENGTHS).join({f"{item:02}": item + 1 for item in range(5)})
    batches = list(
        Loader(corpus, {"x": Features(), "label": Label()}, Truncated(rows=2, length=4), shuffle=False)
    )
    assert [batch.ids.tolist() for batch in batches] == [[0, 3], [0, 3], [1, 3], [-1, 4]]
    assert [batch.begin.tolist() for batch in batches] == [[1, 1], [0, 0], [1, 0], [0, 1]]
    assert [batch.end.tolist() for batch in batches] == [[0, 0], [1, 0], [1, 1], [0, 1]]
    assert [batch.num_samples for batch in batches] == [8, 5, 2, 2]
    assert batches[1]["x"][..., 1].tolist() == [[4, 0, 0, 0], [4, 5, 6, 7]]
    assert batches[3].gaps.tolist() == [[1, 1, 1, 1], [0, 0, 1, 1]]
    assert (batches[3]["label"].tolist(), batches[3].masks["label"].tolist()) == ([0, 5], [False, True])


def test_truncated_audio_keeps_time_last(words):
    pieces = [
        b["audio"][0, :, : b.lengths["audio"][0]]
        for b in Loader(words[:1], {"audio": Audio()}, Truncated(1, 150))
    ]
    assert np.array_equal(np.concatenate(pieces, axis=1) * 32768, [np.arange(400)])


def test_truncated_video_decodes_each_packet_about_once(films):
    loader, played = Loader(films, {"video": Video()}, Truncated(2, 7)), {0: [], 1: [], 2: [], -1: []}
    for batch in loader:
        for item, clip, length in zip(batch.ids, batch["video"], batch.lengths["video"], strict=True):
            played[item] += read_barcodes(clip[:length])
    assert played == {0: list(range(48)), 1: list(range(64, 100)), 2: list(range(128, 188)), -1: []}
    assert loader.stats.packets_decoded <= 1.05 * 144


def test_single_video_frames_come_with_their_times(films):
    batch = Loader(films, {"video": Video(stride=2)}, Frames(10))[0]
    assert [read_barcode(frame) for frame in batch["video"]] == (
        64 * batch.ids + 2 * batch.positions
    ).tolist()
    np.testing.assert_allclose(batch.timestamps["video"], batch.positions * 2 / 25)


@pytest.mark.parametrize(
    ("streams", "remedy"),
    [
        (
            {"v": Video(), "a": Audio(transforms=LogMel())},
            r"share a time axis.*'v' has 48 steps and 'a' has 193",
        ),
        ({"v": Video(4)}, "leave out its frames="),
        ({"a": Audio(seconds=1)}, "or seconds="),
        ({"label": Label()}, "no stream has one"),
        ({"a": Audio(transforms=Context(1, 1))}, "put LogMel before it"),
        ({"v": Video(transforms=LogMel())}, "LogMel needs audio"),
        ({"f": Features()}, "has no stored features"),
    ],
)
@pytest.mark.parametrize("packing", [Frames(4), Truncated(2, 4)], ids=["Frames", "Truncated"])
def test_streams_that_cannot_be_cut_together_are_refused(films, packing, streams, remedy):
    with pytest.raises(ValueError, match=remedy):
        Loader(films, streams, packing)


def test_video_and_log_mel_share_a_time_axis_by_the_remedy_given(films):
    def make(**options):
        mel = Audio(transforms=LogMel(8, hop_length=640, **options))
        return Loader(films, {"video": Video(), "mel": mel}, Truncated(2, 10))

    with pytest.raises(ValueError, match="center=False"):
        make()
    batch = make(center=False)[0]
    assert batch["video"].shape[:2] == batch["mel"].shape[:2] == (2, 10)


def test_a_function_that_changes_the_length_is_refused(words):
    with pytest.raises(ValueError, match="must keep the length"):
        Loader(words, {"audio": Audio(transforms=lambda audio, rng: audio[:, ::2])}, Truncated(2, 4))[0]


def test_joined_features_move_with_the_corpus_and_are_checked(words, tmp_path):
    folder = shutil.copytree(words.root, tmp_path / "old" / "words").parent
    write_htk(folder / "all.htk", np.arange(22).reshape(11, 2))
    (folder / "list.scp").write_text("01_b=all.htk[0,5]\n00_a=all.htk[6,10]\n")
    Corpus.scan(folder / "words").join(folder / "list.scp", unmatched="drop").save(folder / "index.arrow")
    corpus = Corpus.load(shutil.move(folder, tmp_path / "new") / "index.arrow")
    batch = whole_batch(corpus, audio=Audio(), features=Features())
    assert batch["features"][..., 0].tolist() == [[12, 14, 16, 18, 20, 0], [0, 2, 4, 6, 8, 10]]
    assert whole_batch(corpus.split(seconds=0.02), f=Features())["f"][:3, :, 0].tolist() == [
        [12, 14],
        [16, 18],
        [0, 2],
    ]
    write_htk(tmp_path / "new" / "all.htk", np.zeros((3, 2)))
    with pytest.raises(st.MediaError, match=r"all\.htk: has changed"):
        whole_batch(corpus, features=Features())


def test_a_short_sequence_is_read_once_for_all_its_pieces(tmp_path):
    steps = []
    for batch in Loader(feature_corpus(tmp_path, [6]), {"x": Features()}, Truncated(1, 2), workers=0):
        (tmp_path / "00.npy").unlink(missing_ok=True)
        steps += batch["x"][0, :, 1].tolist()
    assert steps == list(range(6))
