"""Which frames a `Video` stream gives, and how they look."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import sampletables as st
from sampletables.pipeline import Audio, ByCount, Corpus, Loader, Video
from tests.support.corpora import whole_batch, write_wav
from tests.support.encode import VideoSpec, encode
from tests.support.signals import read_barcodes


def decoded(path):
    """(T, C, H, W) by FFmpeg's own demuxer."""
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]).transpose(
            0, 3, 1, 2
        )


@pytest.mark.parametrize(
    ("video", "expected"),
    [
        (Video(4, stride=3, position="first"), [0, 3, 6, 9]),
        (Video(4, stride=3, position="centre"), [19, 22, 25, 28]),
        (Video(4, rate=10, position="first"), [0, 2, 5, 7]),
        (Video(4, rate=50, position="center"), [23, 23, 24, 24]),
        (Video(5, spread=True), [0, 12, 24, 35, 47]),
        (Video(1, spread=True), [24]),
        (Video(stride=20), [0, 20, 40]),
        (Video(rate=2), [0, 12, 25, 37]),
    ],
)
def test_frames_are_taken_by_stride_by_rate_or_spread(films, video, expected):
    batch = whole_batch(films[:1], video=video)
    assert np.array_equal(batch["video"][0], decoded(films[0].path)[expected])
    np.testing.assert_allclose(batch.timestamps["video"][0], np.array(expected) / 25)
    assert batch.lengths["video"].tolist() == [len(expected)]


@pytest.mark.parametrize(
    "video", [Video(4, stride=15), Video(4, rate=Fraction(5, 3))], ids=["stride", "rate"]
)
def test_random_clips_start_anywhere_that_they_fit(films, video):
    batch = whole_batch(films[[0] * 24], video=video)
    assert {tuple(read_barcodes(clip)) for clip in batch["video"]} == {
        (s, s + 15, s + 30, s + 45) for s in range(3)
    }


def test_random_clips_change_with_the_epoch_the_seed_and_the_view(films):
    streams = {"a": Video(1), "same": Video(1, size=(8, 8)), "other": Video(1, view=1)}
    loader = Loader(films, streams, shuffle=False)
    first, second, reseeded = (
        b.timestamps for b in [*loader, *loader, whole_batch(films, seed=1, **streams)]
    )
    assert np.array_equal(first["a"], first["same"])
    assert not any(
        np.array_equal(first["a"], times) for times in (first["other"], second["a"], reseeded["a"])
    )


def test_a_rate_follows_the_timestamps_of_a_variable_rate_file(tmp_path):
    corpus = Corpus.scan(encode(tmp_path / "a.mp4", VideoSpec(frames=8, times=[0, 1, 2, 3, 14, 15, 16, 21])))
    assert read_barcodes(whole_batch(corpus, video=Video(rate=5))["video"][0]) == [0, 3, 3, 5, 6]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("repeat", [0, 20, 40, 40, 40]), ("loop", [0, 20, 40, 0, 20]), ("pad", [0, 20, 40])],
)
def test_a_short_clip_is_filled_by_its_rule(films, rule, expected):
    batch = whole_batch(films[:1], video=Video(5, stride=20, short=rule))
    assert np.array_equal(batch["video"][0, : len(expected)], decoded(films[0].path)[expected])
    assert not batch["video"][0, len(expected) :].any()
    assert batch.masks["video"].tolist() == [[True] * 3 + [False] * 2]


def test_a_clip_never_leaves_its_item(films):
    batch = whole_batch(films.split(frames=16)[:2], video=Video(4, stride=6))
    assert [read_barcodes(clip) for clip in batch["video"]] == [[0, 6, 12, 12], [16, 22, 28, 28]]


def test_whole_items_are_padded_to_the_longest(films):
    batch = whole_batch(films, video=Video(stride=12))
    assert batch["video"].shape == (3, 5, 3, 48, 64) and batch.lengths["video"].tolist() == [4, 3, 5]
    assert read_barcodes(batch["video"][1, :3]) == [64, 76, 88] and not batch["video"][1, 3:].any()


def test_short_side_and_centre_crop_match_pillow(films):
    clip = whole_batch(films[:1], video=Video(1, position="first", short_side=30, crop=(24, 28)))["video"][
        0, 0
    ]
    picture = Image.fromarray(decoded(films[0].path)[0].transpose(1, 2, 0)).resize((40, 30), Image.BILINEAR)
    assert np.abs(clip.transpose(1, 2, 0) - np.asarray(picture, float)[3:27, 6:34]).mean() < 4


def test_one_random_crop_and_flip_serve_a_whole_clip(films):
    frames = decoded(films[0].path)[:3]
    choices = {
        (top, left, step): frames[:, :, top : top + 47, left : left + 62][..., ::step].tobytes()
        for top in range(2)
        for left in range(3)
        for step in (1, -1)
    }
    video = Video(3, position="first", crop=(47, 62), crop_position="random", flip=True)
    assert {clip.tobytes() for clip in whole_batch(films[[0] * 64], video=video)["video"]} == set(
        choices.values()
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-5), ("float16", 4e-3)])
def test_floats_are_normalised(films, dtype, tolerance):
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.25, 0.3])
    batch = whole_batch(
        films, plain=Video(2, flip=1), video=Video(2, flip=1, dtype=dtype, mean=mean, std=std)
    )
    expected = (batch["plain"] / 255 - mean[:, None, None]) / std[:, None, None]
    assert batch["video"].dtype == (dtype or "float32")
    np.testing.assert_allclose(batch["video"], expected, atol=tolerance)


def test_a_transform_gets_the_clip_and_may_change_it(films):
    batch = whole_batch(films, plain=Video(3), grey=Video(3, transforms=lambda clip, rng: clip.mean(axis=1)))
    assert np.array_equal(batch["grey"], batch["plain"].mean(axis=2))
    assert np.array_equal(batch.timestamps["grey"], batch.timestamps["plain"])


def test_a_transposed_clip_keeps_its_lengths_or_is_refused(films):
    def channels_first(clip, rng):
        return clip.swapaxes(0, 1)

    with pytest.raises(ValueError, match="time_axis"):
        whole_batch(films, video=Video(50, transforms=channels_first))
    channels_first.time_axis = 1
    batch = whole_batch(films, video=Video(50, transforms=channels_first))
    assert batch["video"].shape == (3, 3, 50, 48, 64) and batch.lengths["video"].tolist() == [48, 36, 50]


def test_a_missing_track_can_have_length_0(films, tmp_path):
    silent = encode(tmp_path / "silent.mp4", VideoSpec(frames=4, width=64, height=48))
    corpus = Corpus.scan([silent, write_wav(tmp_path / "a.wav", 50, rate=16_000), films[0].path])
    batch = whole_batch(corpus, video=Video(2, missing="empty"), audio=Audio(missing="empty"))
    assert batch.lengths["video"].tolist() == [2, 0, 2] and batch.lengths["audio"].tolist() == [0, 50, 1280]
    assert not batch.failed.any() and not batch["video"][1].any()


def test_an_unwritten_edit_is_an_item(films, tmp_path):
    media = st.open(films[0].path)

    def second_from(frame):
        start_ticks = int(media.video.table.pts[media.video.frames.samples[frame]])
        return st.Media([replace(media.video, edits=[st.Edit(start_ticks, Fraction(1))])], name=media.name)

    corpus = Corpus.scan([second_from(5), films[1].path]) + Corpus.scan([second_from(15)])
    batch = Loader(corpus.split(frames=20), {"video": Video(2, position="first")}, ByCount(3), shuffle=False)[
        0
    ]
    assert [read_barcodes(clip) for clip in batch["video"]] == [[5, 6], [64, 65], [15, 16]]
    with pytest.raises(ValueError, match=r"st\.mp4\.write"):
        corpus.save(tmp_path / "index.arrow")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"frames": 0}, "frames=0"),
        ({"stride": 2, "rate": 5}, "only one"),
        ({"spread": True}, "give frames="),
        ({"size": (1, 2, 3)}, "height, width"),
        ({"size": 8, "short_side": 8}, "give one"),
        ({"position": "middle"}, "choose from"),
        ({"flip": 2}, "probability"),
        ({"dtype": "uint8", "mean": 0.5}, "float32"),
        ({"std": (1, 0, 1)}, "positive"),
        ({"crop": 60}, "does not fit.*short_side=60"),
        ({}, r"one frame size.*0\.mp4.*wide\.mp4.*pass size="),
        ({"short_side": 32}, "one frame size"),
        ({"frames": 5, "size": 8, "short": "error"}, r"wide\.mp4 .* too short: it gives 4 of 5 frames"),
    ],
)
def test_impossible_settings_are_refused_with_the_remedy(films, tmp_path, options, remedy):
    corpus = films + Corpus.scan(encode(tmp_path / "wide.mp4", VideoSpec(frames=4)))
    with pytest.raises(ValueError, match=remedy):
        Loader(corpus, {"video": Video(**options)})
