"""A fault of the machine says nothing about a file, so it is raised and no file is set aside for it."""

import errno
import os

import pytest

from sampletables.errors import DecodeError, raise_if_outage
from sampletables.pipeline import Audio, ByCount, Corpus, Jobs, Loader
from tests.support.corpora import write_words

resource = pytest.importorskip("resource")


@pytest.fixture
def words(tmp_path):
    return write_words(tmp_path / "words")


def fail_to_open(monkeypatch, path, code):
    """Makes the system refuse one file, and only that."""
    real_open = os.open

    def refusing(name, *arguments, **options):
        if os.fspath(name) == str(path):
            raise OSError(code, os.strerror(code), name)
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing)


def test_running_out_of_descriptors_masks_no_row(words):
    loader = Loader(Corpus.scan(words), {"x": Audio()}, ByCount(4), max_failures=100, workers=0)
    next(iter(loader))  # Everything is imported while files can still be opened.
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, before[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            list(loader)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert loader.stats.failures == [] and not any(batch.failed.any() for batch in loader)


@pytest.mark.parametrize("code", [errno.EMFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT])
@pytest.mark.parametrize("job", [Corpus.scan, Jobs().index, lambda root: list(Jobs().verify(root))])
def test_a_fault_of_the_machine_stops_a_scan_or_job(words, monkeypatch, job, code):
    fail_to_open(monkeypatch, next(words.rglob("*.wav")), code)
    with pytest.raises(OSError) as caught:
        job(words)
    assert caught.value.errno == code


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
def test_a_fault_of_one_file_sets_it_aside(words, monkeypatch, code):
    fail_to_open(monkeypatch, next(words.rglob("*.wav")), code)
    assert [entry.reason for entry in Corpus.scan(words).rejected] == [os.strerror(code)]


def test_a_folder_that_cannot_be_listed_for_want_of_descriptors_stops_a_scan(words, monkeypatch):
    real_scandir = os.scandir

    def scandir(path):
        if os.path.basename(os.path.normpath(path)) == "no":
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE), path)
        return real_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(OSError, match="Too many open files"):
        Corpus.scan(words)


def test_a_codec_that_runs_out_of_memory_is_no_fault_of_the_file():
    error = DecodeError("a.mp4: sample 3 does not decode")
    raise_if_outage(error)
    error.__cause__ = MemoryError()
    with pytest.raises(DecodeError):
        raise_if_outage(error)
