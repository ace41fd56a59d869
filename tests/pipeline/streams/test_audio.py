"""Which samples an `Audio` stream gives, alone and beside a `Video`."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import soundfile

import sampletables as st
from sampletables.pipeline import Audio, AudioDecoder, ByDuration, Corpus, Loader, LogMel, Video
from tests.support.corpora import ramp, whole_batch, write_wav
from tests.support.paths import CORPUS, needs_corpus
from tests.support.signals import chirp, read_barcodes
from tests.wav import build


def test_whole_items_come_with_lengths_and_masks(words):
    batch = whole_batch(words, audio=Audio())
    assert batch["audio"].shape == (12, 1, 1500) and batch["audio"].dtype == np.float32
    for item, (audio, mask) in enumerate(zip(batch["audio"][:, 0], batch.masks["audio"], strict=True)):
        assert (
            np.array_equal(audio[mask] * 32768, ramp(400 + 100 * item, 1000 * item))
            and not audio[~mask].any()
        )
    assert batch.counts == batch.global_counts == {"audio": 11_400}


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_a_stereo_segment_matches_libsndfile(tmp_path, subtype):
    path = write_wav(tmp_path / "a.wav", 4000, first=5000, channels=2, subtype=subtype)
    [audio] = whole_batch(Corpus.scan(path).split(seconds=0.1)[3:4], audio=Audio())["audio"]
    assert np.array_equal(audio, soundfile.read(path, start=2400, stop=3200, dtype="float32")[0].T)


@needs_corpus
def test_every_public_wav_streams_as_it_decodes():
    corpus = Corpus.scan(CORPUS / "wav")
    assert sum(item.pcm_offset > 0 for item in corpus) > 10
    for number, item in enumerate(corpus):
        [audio] = whole_batch(corpus[[number]], audio=Audio())["audio"]
        assert np.array_equal(audio, AudioDecoder(item.path).get_all_samples().data, equal_nan=True), item.key


@pytest.mark.parametrize(("position", "starts"), [("first", {0}), ("center", {1}), ("random", {0, 1, 2})])
def test_a_window_lies_where_its_position_says(words, position, starts):
    batch = whole_batch(words[[0] * 24], audio=Audio(seconds=398 / 8000, position=position))
    assert {audio.tobytes() for audio in batch["audio"][:, 0] * 32768} == {
        ramp(398, s).astype("f4").tobytes() for s in starts
    }
    np.testing.assert_allclose(batch.timestamps["audio"] * 8000, batch["audio"][:, 0, 0] * 32768)


def test_a_window_longer_than_its_item_is_padded(words):
    batch = whole_batch(words[:2], audio=Audio(seconds=1), mel=Audio(seconds=1, transforms=LogMel(4)))
    assert batch["audio"].shape == (2, 1, 8000) and batch.lengths["audio"].tolist() == [400, 500]
    assert batch["mel"].shape == (2, 101, 4) and batch.lengths["mel"].tolist() == [6, 7]
    assert np.array_equal(batch["mel"][0, :6], LogMel(4)(batch["audio"][0, :, :400], 8000))


def test_by_duration_charges_a_window_only_its_own_length(words):
    assert [len(batch.ids) for batch in Loader(words, {"audio": Audio(seconds=0.02)}, ByDuration(0.08))] == [
        4
    ] * 3


def test_a_window_of_any_size_is_at_most_the_item(words):
    assert Loader(words[:1], {"audio": Audio(seconds=1e30)}, ByDuration(1))[0]["audio"].shape == (1, 1, 400)


def test_by_duration_does_not_pad_short_items_to_a_long_window(words):
    for batch in Loader(words, {"audio": Audio(seconds=0.15)}, ByDuration(0.3)):
        assert batch["audio"].size <= 0.3 * 8000 and batch["audio"].shape[2] == batch.lengths["audio"].max()


@pytest.mark.parametrize("function", [lambda audio: audio, np.abs, lambda audio, rng, gain: audio])
def test_a_function_that_cannot_take_a_generator_is_refused_at_once(function):
    with pytest.raises(ValueError, match="lambda array, rng"):
        Audio(transforms=function)


def test_mel_bands_that_would_be_constant_are_warned_of(words):
    with pytest.warns(UserWarning, match="1 of LogMel's 80 bands"):
        Loader(words, {"mel": Audio(transforms=LogMel(80))})


def test_resampled_clips_add_up_to_the_resampled_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([chirp(22_050, 44_100)] * 2, axis=1), 44_100)
    clips = Corpus.scan(tmp_path).split(seconds=0.0777, keep_tail=True)
    batch = whole_batch(clips, audio=Audio(sample_rate=16_000, num_channels=1))
    joined = batch["audio"][:, 0][batch.masks["audio"]]
    assert len(joined) == 8000 and np.abs(joined - chirp(8000, 16_000))[100:-100].max() < 1e-3


def test_items_keep_their_own_rates_but_not_their_own_channel_counts(tmp_path):
    corpus = Corpus.scan(
        [write_wav(tmp_path / "a.wav", 80), write_wav(tmp_path / "b.wav", 90, rate=16_000, channels=2)]
    )
    batch = whole_batch(corpus, audio=Audio(num_channels=2))
    assert batch.sample_rates["audio"].tolist() == [8000, 16_000] and batch.lengths["audio"].tolist() == [
        80,
        90,
    ]
    with pytest.raises(ValueError, match=r"1 to 2; pass Audio\(num_channels=1\)"):
        Loader(corpus, {"audio": Audio()})
    with pytest.raises(ValueError, match=r"LogMel needs one rate.*sample_rate="):
        Loader(corpus, {"audio": Audio(num_channels=1, transforms=LogMel())})


@pytest.mark.parametrize(
    ("audio", "samples"), [(Audio(), 5120), (Audio(sample_rate=8000), 2560), (Audio(seconds=0.1), 1600)]
)
@pytest.mark.parametrize("split", [False, True])
def test_sound_starts_at_the_instant_of_the_clips_first_frame(films, audio, samples, split):
    batch = whole_batch(films.split(frames=12) if split else films, audio=audio, video=Video(8))
    rate = audio.sample_rate or 16_000
    for row, clip in enumerate(batch["video"]):
        first = read_barcodes(clip)[0] % 64 * rate // 25
        length = batch.lengths["audio"][row]
        assert length == samples
        assert np.abs(batch["audio"][row, 0, :length] - chirp(length, rate, first)).mean() < 0.02
    np.testing.assert_allclose(batch.timestamps["audio"], batch.timestamps["video"][:, 0])


def test_sound_that_starts_late_is_silent_until_then(films):
    media = st.open(films[0].path)
    late = replace(media.audio, edits=[st.Edit(None, Fraction(1, 10)), *media.audio.edits])
    corpus = Corpus.scan(st.Media([media.video, late]))
    [[audio]] = whole_batch(corpus, video=Video(10, position="first"), audio=Audio())["audio"]
    assert len(audio) == 6400 and not audio[:1600].any()
    assert np.abs(audio[1600:] - chirp(4800, 16_000)).mean() < 0.02


def test_sound_can_be_told_not_to_follow(films):
    batch = whole_batch(films, video=Video(2), audio=Audio(follow_video=False))
    assert batch.lengths["audio"].tolist() == films.column("num_samples")


def test_joined_files_are_cut_and_windowed_with_their_items(tmp_path):
    noisy, clean = (
        Corpus.scan(write_wav(tmp_path / name / "a.wav", 4000, first=first).parent)
        for name, first in [("noisy", 0), ("clean", 9000)]
    )
    noisy.join(clean, name="clean").split(seconds=0.1).save(tmp_path / "index.arrow")
    batch = whole_batch(
        Corpus.load(tmp_path / "index.arrow"), x=Audio(seconds=0.01), y=Audio(seconds=0.01, source="clean")
    )
    assert np.array_equal((batch["y"] - batch["x"]) * 32768, np.full((5, 1, 80), 9000))


def test_a_video_takes_its_sound_from_a_joined_file(films, tmp_path):
    corpus = films[:1].join(write_wav(tmp_path / "0.wav", 16_000).parent, name="mic").split(frames=16)
    batch = whole_batch(corpus, video=Video(4), audio=Audio(source="mic"))
    assert (batch["audio"][:, 0, 0] * 32768).tolist() == [
        320 * read_barcodes(clip)[0] for clip in batch["video"]
    ]


def test_a_function_gets_a_generator_keyed_by_seed_epoch_and_item(words):
    def draw(audio, rng):
        return rng.random((1, rng.integers(2, 9)))

    def drawn(batches):
        return {
            i: b["x"][row, 0, : b.lengths["x"][row]].tolist() for b in batches for row, i in enumerate(b.ids)
        }

    loader = Loader(words, {"x": Audio(transforms=draw)})
    first, second = drawn(loader), drawn(loader)
    assert first == drawn([whole_batch(words, x=Audio(transforms=draw))])
    assert len({values[0] for epoch in (first, second) for values in epoch.values()}) == 24
    assert len({len(values) for values in first.values()}) > 1


def test_a_function_that_moves_time_must_say_so(words):
    def transpose(audio, rng):
        return audio.T

    with pytest.raises(ValueError, match="time_axis"):
        whole_batch(words, x=Audio(transforms=transpose))
    transpose.time_axis = 0
    assert whole_batch(words, x=Audio(transforms=transpose))["x"].shape == (12, 1500, 1)


@pytest.mark.parametrize(("counts", "wanted", "refused"), [((2, 6), 4, 6), ((1, 6, 4), 3, 4), ((6, 9), 2, 9)])
def test_a_mix_that_no_standard_gives_is_refused_at_construction(tmp_path, counts, wanted, refused):
    for count in counts:
        write_wav(tmp_path / f"{count}.wav", 100, channels=count)
    cause = rf"{refused}\.wav.*no standard mix of {refused} channels to {wanted}; ask for num_channels=1"
    with pytest.raises(ValueError, match=cause):
        Loader(Corpus.scan(tmp_path), {"audio": Audio(num_channels=wanted)}, ByDuration(1))
    with pytest.raises(ValueError, match=cause):
        AudioDecoder(tmp_path / f"{refused}.wav", num_channels=wanted)


def test_any_common_layout_mixes_to_stereo(tmp_path):
    paths = [write_wav(tmp_path / f"{count}.wav", 100, channels=count) for count in (1, 2, 6)]
    batch = whole_batch(Corpus.scan(tmp_path), audio=Audio(num_channels=2))
    for audio, path in zip(batch["audio"], paths, strict=True):
        assert np.array_equal(audio, AudioDecoder(path, num_channels=2).get_all_samples().data)


def test_cool_edit_s_floats_are_not_read_as_integers(tmp_path):
    data = build.chunk(b"data", ramp(100).astype("<f4").tobytes())
    (tmp_path / "a.wav").write_bytes(build.riff(build.fmt(bits=32, extra=b"\1\0"), data))
    assert np.array_equal(whole_batch(Corpus.scan(tmp_path), audio=Audio())["audio"][0, 0] * 32768, ramp(100))
