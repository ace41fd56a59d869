"""Rows that are read from a web server on loopback."""

import pytest

from sampletables.errors import StoreError
from sampletables.pipeline import Audio, ByCount, Corpus, Features, Loader, Video
from tests.support.corpora import contents, feature_corpus, write_films, write_words
from tests.support.http import Server

pytest.importorskip("obstore")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLETABLES_RETRIES", "0")
    with Server(tmp_path) as server:
        yield server


def served(server):
    paths = [item.path for item in Corpus.scan(server.folder)]
    return Corpus.scan([path.replace(str(server.folder), server.url) for path in paths])


@pytest.mark.parametrize(
    ("write", "streams"),
    [
        (write_words, {"stored": Audio(), "resampled": Audio(sample_rate=4000)}),
        (lambda folder: write_films(folder, [12, 24]), {"video": Video(4), "audio": Audio()}),
        (lambda folder: feature_corpus(folder, [3, 1, 4]), {"features": Features()}),
    ],
    ids=["wav", "mp4", "npy"],
)
def test_batches_are_those_of_the_same_files_on_disk(server, write, streams):
    write(server.folder)
    local, remote = (Loader(c, streams, ByCount(2)) for c in (Corpus.scan(server.folder), served(server)))
    assert list(map(contents, remote)) == list(map(contents, local))


def test_one_workers_requests_overlap_and_a_wav_costs_one(server):
    write_words(server.folder)
    loader = Loader(served(server), {"audio": Audio()}, ByCount(12), workers=1)
    server.delay_seconds, server.most_in_flight, server.log = 0.2, 0, []
    list(loader)
    assert server.most_in_flight > 1 and len(server.log) == 12


def test_a_missing_object_is_masked_but_an_outage_is_not(server):
    write_words(server.folder, 4)
    loader = Loader(served(server), {"audio": Audio()}, shuffle=False, max_failures=4)
    (server.folder / "no/01_b.wav").unlink()
    assert loader[0].failed.tolist() == [False, True, False, False]
    server.fault = lambda exchange: exchange.refuse(503)
    with pytest.raises(StoreError):
        loader[0]
