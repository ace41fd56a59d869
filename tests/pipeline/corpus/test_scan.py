"""Finding files, indexing them, and keeping an index up to date."""

import gc
import itertools
import os
import pickle
import shutil
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pyarrow as pa
import pytest

import sampletables as st
from sampletables.pipeline import Corpus
from sampletables.pipeline.corpus import probe, scan, sources
from tests.pipeline.corpus.first_release import save_as_first_release
from tests.support.corpora import write_wav, write_words
from tests.support.encode import AudioSpec, VideoSpec, encode


@pytest.fixture
def words(tmp_path):
    return write_words(tmp_path / "words")


@pytest.fixture
def opened(monkeypatch):
    """The names of the files whose headers are read."""
    names, describe_file = [], probe.describe_file

    def spy(source, *arguments):
        names.append(os.path.basename(source.name))
        return describe_file(source, *arguments)

    monkeypatch.setattr(probe, "describe_file", spy)
    return names


def test_a_folder_gives_sorted_items_labelled_by_their_folder(words):
    (words / "README.txt").write_text("not an item")
    write_wav(words / "no" / "._00_a.wav", 10)
    corpus = Corpus.scan(words)
    assert corpus.column("num_samples") == list(range(400, 1600, 100))
    assert corpus.column("label") == ["no"] * 6 + ["yes"] * 6
    item = corpus[-1]
    assert (item.key, item["path"], item.duration) == ("yes/11_c", str(words / "yes/11_c.wav"), 1500 / 8000)
    assert not corpus.rejected


def test_a_video_is_indexed_with_its_presented_counts(tmp_path):
    [item] = Corpus.scan(encode(tmp_path / "a.MP4", VideoSpec(frames=25), AudioSpec(samples=48_000)).parent)
    assert (item.num_frames, item.width, item.height, item.frame_rate) == (25, 160, 96, 25)
    assert (item.num_samples, item.video_codec, item.audio_codec, item.duration) == (48_000, "h264", "aac", 1)


def test_globs_and_lists_choose_the_files(words):
    assert Corpus.scan(f"{words}/**/*_a.wav").column("key") == ["no/00_a", "no/03_a", "yes/06_a", "yes/09_a"]
    assert len(Corpus.scan(f"{words}/*")) == len(Corpus.scan(words.rglob("*.wav"))) == 12
    listed = Corpus.scan([words / "yes/07_b.wav", str(words / "no/01_b.wav")])
    assert (listed.column("key"), listed.root) == (["yes/07_b", "no/01_b"], str(words))


def test_a_name_that_looks_like_a_pattern_is_taken_as_it_is(tmp_path):
    assert len(Corpus.scan(write_wav(tmp_path / "take [1]" / "a.wav", 5).parent)) == 1


@pytest.mark.parametrize("name", ["nowhere", "*.nothing", "gone.csv"])
def test_a_missing_source_is_an_error(tmp_path, name):
    with pytest.raises(FileNotFoundError):
        Corpus.scan(tmp_path / name)


def test_linked_folders_are_followed_but_not_round_a_loop(words, tmp_path):
    (words / "yes" / "loop").symlink_to(words)
    (words / "maybe").symlink_to(write_wav(tmp_path / "elsewhere" / "x.wav", 5).parent)
    assert Corpus.scan(words).column("label") == ["maybe"] + ["no"] * 6 + ["yes"] * 6


def test_files_that_differ_only_in_suffix_keep_apart_keys(tmp_path):
    shutil.copy(write_wav(tmp_path / "a.wav", 5), tmp_path / "a.bwf")
    assert Corpus.scan(tmp_path).column("key") == ["a.bwf", "a.wav"]


def test_a_function_of_the_path_gives_a_label_or_columns(words):
    assert Corpus.scan(words, labels=lambda path: int(path.name[:2])).column("label") == list(range(12))
    corpus = Corpus.scan(words, labels=lambda path: {"Speaker ID": path.stem[-1], "duration": "mine"})
    assert corpus.column("Speaker ID")[:4] == ["a", "b", "c", "a"]
    assert (corpus[0].given_duration, corpus[0].duration) == ("mine", 0.05)


def test_bad_files_are_set_aside_with_their_reasons(words):
    (words / "empty.wav").touch()
    (words / "text.mp4").write_text("this is no movie at all")
    (words / "dangling.wav").symlink_to(words / "gone")
    os.mkfifo(words / "pipe.wav")
    shutil.copy(words / "no/00_a.wav", os.fsencode(words) + b"/caf\xe9.wav")
    corpus = Corpus.scan(words)
    reasons = dict(corpus.rejected)
    assert len(corpus) == 12 and len(reasons) == 5
    assert "empty" in reasons["empty.wav"] and "not an audio or video file" in reasons["text.mp4"]
    assert "No such file" in reasons["dangling.wav"] and "regular" in reasons["pipe.wav"]
    assert "UTF-8" in reasons["caf\\udce9.wav"]
    corpus.save(words / "index.arrow")
    assert Corpus.load(words / "index.arrow").rejected == corpus.rejected


def test_any_executor_gives_the_same_corpus_and_reports_progress(words):
    paths, calls, threads = sorted(words.rglob("*.wav")) * 25, [], threading.active_count()
    alone = Corpus.scan(paths, workers=0)
    assert Corpus.scan(paths, progress=lambda *call: calls.append(call)).table == alone.table
    done, totals = zip((0, 300), *calls, strict=True)
    assert sorted(after - before for before, after in itertools.pairwise(done)) == [44, 128, 128]
    assert set(totals) == {300} and threading.active_count() == threads
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert Corpus.scan(paths, executor=executor).table == alone.table
    assert len(set(alone.column("key"))) == 300


def test_the_index_is_a_plain_arrow_file(words, tmp_path):
    corpus = Corpus.scan(words)
    corpus.save(tmp_path / "index.arrow")
    table = pa.ipc.open_file(tmp_path / "index.arrow").read_all()
    assert table["path"][0].as_py() == "no/00_a.wav" and table["label"].to_pylist() == corpus.column("label")
    gc.collect()  # Garbage of earlier tests could otherwise be freed during the load.
    allocated = pa.total_allocated_bytes()
    loaded = Corpus.load(tmp_path / "index.arrow")
    assert pa.total_allocated_bytes() == allocated
    for copy in (loaded, Corpus.scan(tmp_path / "index.arrow"), pickle.loads(pickle.dumps(loaded))):
        assert (copy.table, copy.fingerprint, copy.root) == (corpus.table, corpus.fingerprint, corpus.root)


@pytest.mark.parametrize("library", ["pandas", "polars", "duckdb"])
def test_other_tools_open_the_index(words, tmp_path, library):
    tool, path = pytest.importorskip(library), tmp_path / "index.arrow"
    Corpus.scan(words).join(Corpus.scan(words), name="again").save(path)
    if library == "duckdb":
        [[total]] = tool.from_arrow(pa.ipc.open_file(path).read_all()).sum("num_samples").fetchall()
    else:
        total = (tool.read_feather if library == "pandas" else tool.read_ipc)(path)["num_samples"].sum()
    assert total == 11_400


def test_threads_start_where_storage_is_slow(words, monkeypatch):
    def slow(path):
        readers.add(threading.current_thread())
        time.sleep(0.01)
        return source_at(path)

    Corpus.scan(words)  # A process's first scan spends longer on Arrow's imports than this one waits.
    readers, threads, source_at = set(), threading.active_count(), probe.source_at
    monkeypatch.setattr(probe, "source_at", slow)
    assert len(Corpus.scan(sorted(words.rglob("*.wav")) * 50)) == 600
    assert len(readers) > 2 and threading.active_count() == threads


def test_an_index_finds_its_files_after_either_has_moved(words, tmp_path):
    Corpus.scan(words).save(words / "index.arrow")
    shutil.copy(words / "index.arrow", tmp_path / "apart.arrow")
    assert Corpus.load(tmp_path / "apart.arrow").root == str(words)
    moved = shutil.move(words, tmp_path / "moved")
    assert Corpus.load(moved / "index.arrow").root == str(moved)
    assert os.path.exists(Corpus.load(tmp_path / "apart.arrow", root=moved)[0].path)
    assert Corpus.scan(moved).fingerprint == Corpus.load(moved / "index.arrow").fingerprint


def test_scanning_again_reads_only_new_and_changed_files(words, tmp_path, opened):
    (words / "bad.wav").write_text("no sound")
    Corpus.scan(words).save(tmp_path / "index.arrow")
    write_wav(words / "no/00_a.wav", 77)
    write_wav(words / "new.wav", 5)
    (words / "yes/11_c.wav").unlink()
    opened.clear()
    updated = Corpus.scan(words, previous=tmp_path / "index.arrow")
    assert sorted(opened) == ["00_a.wav", "new.wav"]
    fresh = Corpus.scan(words)
    assert (updated.table, updated.rejected) == (fresh.table, fresh.rejected)


def test_an_index_of_segments_is_reused_only_for_the_same_segments(words, opened):
    (words / "a.csv").write_text("path,start\nno/00_a.wav,0.01\nno/01_b.wav,0.01\n")
    (words / "b.csv").write_text("path,start\nno/00_a.wav,0.01\nno/01_b.wav,\n")
    previous = Corpus.scan(words / "a.csv")
    opened.clear()
    assert Corpus.scan(words / "b.csv", previous=previous).column("num_samples") == [320, 500]
    assert opened == ["01_b.wav"]
    assert (
        Corpus.scan(words, previous=Corpus.scan(words).split(seconds=0.02)).table == Corpus.scan(words).table
    )


def test_what_another_release_set_aside_is_tried_again(words, tmp_path, monkeypatch):
    def refuse(source, **options):
        if source.name.endswith("00_a.wav"):
            raise st.UnsupportedError("has a form that this release does not read")
        return st.open(source, **options)

    with monkeypatch.context() as earlier:
        earlier.setattr(probe, "open_media", refuse)
        earlier.setattr(scan, "this_release", lambda: "0.0.1")
        Corpus.scan(words).save(tmp_path / "index.arrow")
    Corpus.load(tmp_path / "index.arrow")[1:].save(tmp_path / "subset.arrow")
    for name in ("index.arrow", "subset.arrow"):
        updated = Corpus.scan(words, previous=tmp_path / name)
        assert (len(updated), updated.rejected) == (12, ())


def test_only_what_the_first_release_may_have_misread_is_read_again(words, tmp_path, opened):
    (words / "bad.wav").write_text("no sound")
    write_wav(words / "wide.wav", 5, subtype="PCM_32")
    save_as_first_release(Corpus.scan(words), tmp_path / "index.arrow")
    opened.clear()
    Corpus.scan(words, previous=tmp_path / "index.arrow")
    assert sorted(opened) == ["bad.wav", "wide.wav"]


@pytest.mark.parametrize("keep", [0, 5, 100, -20])
def test_a_damaged_index_is_named(words, tmp_path, keep):
    Corpus.scan(words).save(tmp_path / "index.arrow")
    (tmp_path / "cut.arrow").write_bytes((tmp_path / "index.arrow").read_bytes()[:keep])
    with pytest.raises(st.MalformedError, match=r"cut\.arrow: .*index"):
        Corpus.load(tmp_path / "cut.arrow")


def test_an_index_of_a_later_version_is_refused(words, tmp_path):
    Corpus.scan(words).save(tmp_path / "index.arrow")
    later = (tmp_path / "index.arrow").read_bytes().replace(b'"version": 1', b'"version": 9')
    (tmp_path / "later.arrow").write_bytes(later)
    with pytest.raises(st.UnsupportedError, match="version 9"):
        Corpus.load(tmp_path / "later.arrow")


def test_an_empty_corpus_can_be_saved_summarised_and_split(tmp_path):
    with pytest.warns(UserWarning, match="no items; it has no files"):
        Corpus.scan(tmp_path).save(tmp_path / "index.arrow")
    empty = Corpus.load(tmp_path / "index.arrow")
    assert (
        len(empty.split(seconds=1))
        == len(empty.filter(lambda item: True))
        == empty.summary("label")["files"]
        == 0
    )


def test_a_long_listing_keeps_the_order_of_its_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_BLOCK_VALUES", 3)
    names = ["a-b/x.wav", "a.wav", "a/b.wav", "a/b/c.wav", "a/b0.wav", "a0/x.wav", "b.wav", "\xe9.wav"]
    for length, name in enumerate(names, 1):
        write_wav(tmp_path / name, length)
    assert names == sorted(names) and Corpus.scan(tmp_path).column("num_samples") == list(range(1, 9))


def test_a_mapped_index_outlives_its_replacement_by_save(words, tmp_path):
    Corpus.scan(words).save(tmp_path / "index.arrow")
    mapped = Corpus.load(tmp_path / "index.arrow")
    mapped[:1].save(tmp_path / "index.arrow")
    assert mapped.column("num_samples") == list(range(400, 1600, 100))
