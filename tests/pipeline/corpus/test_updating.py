"""`sampletables index` brings an index of its sources up to date, and replaces nothing else unasked."""

import os
import shutil
from pathlib import Path

import pytest

from sampletables.cli.commands import index as index_command
from sampletables.pipeline import Corpus, Jobs
from tests.cli.running import run
from tests.pipeline.corpus.first_release import save_as_first_release
from tests.support.corpora import write_wav, write_words

STORED = Path(__file__).parents[2] / "stored"


def listed(corpus, text):
    (manifest := Path(corpus.root, "list.csv")).write_text(text)
    return Corpus.scan(manifest)


def with_every_file(corpus, column, value):
    return listed(corpus, f"path,{column}\n" + "".join(f"{item.path},{value(item)}\n" for item in corpus))


OTHERS = {
    "another folder": lambda corpus: Corpus.scan(f"{corpus.root}/no"),
    "a pattern": lambda corpus: Corpus.scan(f"{corpus.root}/*/*_a.wav"),
    "a list": lambda corpus: Corpus.scan(corpus.column("path")[1:]),
    "a filter": lambda corpus: corpus.filter(label="yes"),
    "a partition": lambda corpus: corpus.partition(0.25)[0],
    "an order": lambda corpus: corpus[::-1],
    "a split": lambda corpus: corpus.split(seconds=0.05),
    "a concatenation": lambda corpus: corpus + corpus[:2],
    "a joined column": lambda corpus: corpus.join(dict.fromkeys(corpus.column("key"), "x"), name="text"),
    "joined labels": lambda corpus: corpus.join(dict.fromkeys(corpus.column("key"), "x")),
    "computed labels": lambda corpus: Corpus.scan(corpus.root, labels=lambda path: path.stem),
    "listed files": lambda corpus: listed(corpus, "path\nno/00_a.wav\n"),
    "listed segments": lambda corpus: with_every_file(corpus, "end", lambda item: 0.01),
    "listed labels": lambda corpus: with_every_file(corpus, "label", lambda item: "x"),
    "listed keys": lambda corpus: with_every_file(corpus, "key", lambda item: item.num_samples),
}
each_release = pytest.mark.parametrize("save", [Corpus.save, save_as_first_release], ids=["now", "first"])


@pytest.fixture
def words(tmp_path):
    return write_words(tmp_path / "words")


@pytest.fixture
def index(tmp_path):
    return tmp_path / "index"


def is_refused(index, *arguments):
    before = index.read_bytes()
    result = run("index", *arguments, "-o", index)
    return result.exit_code == 1 and "--force" in result.stderr and index.read_bytes() == before


def updated(index, *arguments):
    result = run("index", *arguments, "-o", index)
    assert result.exit_code == 0, result.stderr
    return Corpus.load(index)


def written_later(path, index):
    os.utime(path, ns=(0, index.stat().st_mtime_ns + 10**9))


@each_release
@pytest.mark.parametrize("make", OTHERS.values(), ids=OTHERS)
def test_an_index_of_anything_else_is_replaced_only_with_force(words, index, make, save):
    save(make(Corpus.scan(words)), index)
    assert is_refused(index, words)
    assert updated(index, words, "--force").table == Corpus.scan(words).table


def test_a_file_that_is_no_index_is_replaced_only_with_force(words, index):
    index.write_text("precious")
    assert is_refused(index, words) and len(updated(index, words, "--force")) == 12


@each_release
def test_files_that_came_went_or_changed_make_an_update(words, index, save):
    (words / "mended.wav").write_text("no sound")
    save(Corpus.scan(words), index)
    written_later(write_wav(words / "new.wav", 5), index)
    write_wav(words / "mended.wav", 6)
    write_wav(words / "no/00_a.wav", 77)
    (words / "no/01_b.wav").unlink()
    (words / "no/02_c.wav").write_text("no sound")
    assert updated(index, words).table == Corpus.scan(words).table


def test_the_same_sources_update_their_index_whatever_has_changed(words, index):
    Jobs().index(words).save(index)
    os.utime(write_wav(words / "unpacked.wav", 5), (1, 1))
    assert len(updated(index, f"{words}/")) == 13
    index.unlink()
    (words / "a.csv").write_text("path,end,label\nno/00_a.wav,0.01,x\nno/01_b.wav,,y\n")
    (words / "b.csv").write_text("path,label\nno/02_c.wav,z\n")
    updated(index, words / "a.csv", words / "b.csv")
    (words / "a.csv").write_text("path,end,label\nno/00_a.wav,0.02,w\n")
    assert updated(index, words / "a.csv", words / "b.csv").column("label") == ["w", "z"]
    assert is_refused(index, words / "a.csv")


def test_a_shells_list_of_files_may_grow_by_new_ones_only(words, index):
    files = sorted(words.glob("no/*.wav"))
    updated(index, *files[1:])
    written_later(new := write_wav(words / "no/new.wav", 5), index)
    assert len(updated(index, *files[1:], new)) == 6
    assert is_refused(index, *files, new)


def test_a_copy_that_renews_every_time_does_not_make_held_out_files_new(words, index):
    save_as_first_release(Corpus.scan(words).partition(0.25)[0], index)
    for path in words.rglob("*.wav"):
        written_later(path, index)
    assert is_refused(index, words)


def test_labels_that_were_stored_escaped_are_updated(words, index):
    write_wav(words / "sea\xa0lion/a.wav", 5)
    save_as_first_release(Corpus.scan(words, labels=lambda path: ascii(path.parent.name)[1:-1]), index)
    assert "sea\xa0lion" in updated(index, words).column("label")


def test_an_index_may_be_extended_in_place_but_not_lost_among_files(words, index):
    Corpus.scan(words)[:2].save(index)
    assert is_refused(index, words, index)
    (words / "more.csv").write_text("path\nyes/11_c.wav\n")
    assert len(updated(index, index, words / "more.csv")) == 3


def test_every_rank_refuses_before_it_works(words, index, tmp_path):
    Corpus.scan(words).partition(0.25)[0].save(index)
    assert is_refused(index, words, "--rank", 1, "--world-size", 2, "--work-dir", tmp_path / "work")
    assert not (tmp_path / "work").exists()


def test_a_subset_that_is_saved_during_the_scan_is_kept(words, index, tmp_path, monkeypatch):
    def save_a_subset(corpora):
        corpora[0][:2].save(index)
        return corpora[0]

    monkeypatch.setattr(index_command, "joined", save_a_subset)
    result = run("index", words, "-o", index, "--rank", 0, "--world-size", 1)
    assert result.exit_code == 1 and len(Corpus.load(index)) == 2


def test_stored_indexes_are_known_for_a_whole_scan_and_a_subset(tmp_path):
    copy = Path(shutil.copytree(STORED / "corpus", tmp_path / "corpus"))
    whole, subset = (
        Path(shutil.copy(STORED / f"index-v1{kind}.arrow", tmp_path)) for kind in ("", "-subset")
    )
    assert Corpus.load(subset).column("key") == ["yes/c", "yes/d", "yes/e"] and is_refused(subset, copy)
    assert updated(whole, copy).fingerprint == Corpus.load(STORED / "index-v1.arrow").fingerprint
