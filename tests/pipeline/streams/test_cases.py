"""The awkward cases give the right frames and sound through the loader too."""

import numpy as np
import pytest

import sampletables as st
from sampletables.pipeline import Audio, AudioDecoder, ByCount, Corpus, Loader, Truncated, Video, VideoDecoder
from tests.support import oracle
from tests.support.expected import CASE_FACTS, cases_with, expected_frames
from tests.support.paths import CASES
from tests.support.signals import chirp, read_barcode

FILMS = [name for name in cases_with("frames") if not CASE_FACTS[name].get("may_refuse")]
SOUNDS = [name for name in cases_with("samples") if not CASE_FACTS[name].get("noise_substitution")]


def rows_in_order(loader, name):
    """Each row's real part, by item and then by time."""
    rows = []
    for batch in loader:
        for row, (item, length) in enumerate(zip(batch.ids, batch.lengths[name], strict=True)):
            position = 0 if batch.positions is None else batch.positions[row]
            rows.append((item, position, batch[name][row].take(range(length), batch.time_axes[name] - 1)))
    return [values for *_, values in sorted(rows, key=lambda row: row[:2])]


@pytest.mark.parametrize("name", FILMS)
@pytest.mark.parametrize("way", ["frames", "seconds", "truncated"])
def test_the_pieces_of_a_film_are_its_frames_once_each(name, way):
    corpus, orientation = Corpus.scan([CASES / name]), st.open(CASES / name).video.orientation
    if way == "truncated":
        loader = Loader(corpus, {"video": Video()}, Truncated(1, 7))
    else:
        clips = corpus.split(**{way: {"frames": 7, "seconds": 0.3}[way]}, keep_tail=True)
        loader = Loader(clips, {"video": Video()}, ByCount(3))
    frames = np.concatenate(rows_in_order(loader, "video"))
    assert [read_barcode(oracle.as_stored(frame, orientation)) for frame in frames] == expected_frames(name)
    if way == "frames":
        assert np.array_equal(frames, VideoDecoder(CASES / name, frames.shape[2:])[:])


def test_a_missing_ctts_is_masked_and_never_gives_a_wrong_frame():
    clips = Corpus.scan([CASES / "v_bframes_ctts_missing.mp4"]).split(frames=2)
    loader = Loader(clips, {"video": Video(2)}, ByCount(3), max_failures=len(clips))
    for batch in loader:
        for item, frames in zip(batch.ids[~batch.failed], batch["video"][~batch.failed], strict=True):
            assert list(map(read_barcode, frames)) == [2 * item, 2 * item + 1]
    assert "repair" in loader.stats.failures[0].reason


@pytest.mark.parametrize("name", SOUNDS)
@pytest.mark.parametrize("rate", [None, 11_025])
def test_the_clips_of_a_sound_add_up_to_it(name, rate):
    corpus, whole = Corpus.scan([CASES / name]), AudioDecoder(CASES / name, rate).get_all_samples().data
    if not corpus[0].num_frames:  # A film is split by the extent of its pictures.
        corpus = corpus.split(seconds=0.7, keep_tail=True)
    loader = Loader(corpus, {"audio": Audio(sample_rate=rate)}, ByCount(3))
    np.testing.assert_allclose(np.concatenate(rows_in_order(loader, "audio"), axis=1), whole, atol=0.002)


@pytest.mark.parametrize("name", sorted(set(FILMS) & set(SOUNDS)))
@pytest.mark.parametrize("split", [False, True])
def test_the_sound_of_a_clip_is_what_plays_with_its_first_frame(name, split):
    corpus, media = Corpus.scan([CASES / name]), st.open(CASES / name)
    corpus = corpus.split(frames=12)[:4] if split else Corpus.concat([corpus] * 4)
    [batch] = Loader(corpus, {"video": Video(4, stride=2), "audio": Audio(seconds=0.1)})
    [(begin, _, source)], rate = CASE_FACTS[name]["chirp"], media.audio.sample_rate
    times = oracle.frame_times(CASES / name) if "truncated" not in name else np.arange(100) / 25
    for frames, sound, length in zip(batch["video"], batch["audio"], batch.lengths["audio"], strict=True):
        seconds = times[expected_frames(name).index(read_barcode(frames[0]))]
        wanted = chirp(length, rate, round(seconds * rate) - begin + source)
        assert not length or np.median(np.abs(sound[0, :length] - wanted)) < 0.02
    assert batch.lengths["audio"].any()
