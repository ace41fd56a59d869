"""One corpus from a folder, from shards and from a real S3 server, also while that misbehaves."""

import datetime
import json
import random
import threading
import time
import traceback

import pytest
from click.testing import CliRunner

import sampletables as st
from sampletables.cli.main import main
from sampletables.errors import StoreError
from sampletables.pipeline import Audio, ByCount, Corpus, Label, Loader, Video
from tests.support import seaweed
from tests.support.corpora import contents, write_films, write_words
from tests.support.shards import shards_of

BUCKET = f"s3://{seaweed.BUCKET}"
STREAMS = {
    "films": {"video": Video(4, stride=2, size=(24, 32)), "audio": Audio(), "label": Label()},
    "words": {"audio": Audio(seconds=0.04), "label": Label()},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    write_films(folder / "films/cat", (48, 36))
    write_films(folder / "films/dog é+1", (60, 24))
    write_words(folder / "words")
    for name in STREAMS:
        shards_of(folder / name, folder / f"{name}-shards", 3)
    Corpus.scan(folder / "words").save(folder / "words.arrow")
    (folder / "words/list.csv").write_text("path;start\nyes/07_b.wav;0,1\n")
    return folder


@pytest.fixture(scope="module")
def store(folder, s3_port):
    store = seaweed.store_at(s3_port)
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        store.put(str(file.relative_to(folder)), file.read_bytes())
    return store


def batches(source, kind, **options):
    corpus = source if isinstance(source, Corpus) else Corpus.scan(source)
    assert len(corpus) and not corpus.rejected
    corpus = corpus.split(frames=12) if kind == "films" else corpus
    return [contents(batch) for batch in Loader(corpus, STREAMS[kind], ByCount(4), seed=3, **options)]


@pytest.mark.parametrize("kind", STREAMS)
def test_shards_give_the_folders_batches(folder, kind):
    assert batches(folder / f"{kind}-shards", kind) == batches(folder / kind, kind)


@pytest.mark.parametrize("layout", ["", "-shards"])
@pytest.mark.parametrize("kind", STREAMS)
def test_s3_gives_the_folders_batches_even_with_delays_503s_and_dropped_connections(
    folder, store, s3, kind, layout
):
    expected = batches(folder / kind, kind)
    assert batches(f"{BUCKET}/{kind}{layout}", kind) == expected
    struck, rng, lock = [], random.Random(0), threading.Lock()

    def fault(exchange):
        with lock:
            if exchange.number % 3 or (request := (exchange.target, exchange.asked.get("range"))) in struck:
                return
            struck.append(request)
            turn = len(struck) % 4
        if turn == 0:
            time.sleep(rng.uniform(0.02, 0.1))
        elif turn == 1:
            exchange.refuse(503, b"<Error><Code>SlowDown</Code></Error>")
        else:
            exchange.cut = len(exchange.body) // 2 if turn == 2 and "range" in exchange.asked else 0

    s3.fault = fault
    assert batches(f"{BUCKET}/{kind}{layout}", kind) == expected
    assert len(struck) >= 4


def test_a_lasting_outage_is_a_clear_error_even_where_bad_files_are_skipped(store, s3, monkeypatch):
    corpus = Corpus.scan(f"{BUCKET}/films")
    monkeypatch.setenv("SAMPLETABLES_RETRIES", "1")
    s3.fault = lambda exchange: exchange.refuse(503, b"<Error><Code>SlowDown</Code></Error>")
    with pytest.raises(StoreError, match=r"s3://corpus/films/.*mp4: .*503.*SlowDown"):
        batches(corpus, "films", max_failures=100)


def test_rows_are_fetched_at_the_same_time(store, s3):
    corpus = Corpus.scan(f"{BUCKET}/words")
    s3.delay_seconds, s3.most_in_flight = 0.2, 0
    batches(corpus, "words", workers=1)
    assert s3.most_in_flight >= 4


def test_prefixes_patterns_manifests_and_indexes_are_read(folder, store, s3):
    assert Corpus.scan(f"{BUCKET}/words/").root == f"{BUCKET}/words"
    assert Corpus.scan(f"{BUCKET}/words/**/*_a.wav").column("key") == Corpus.scan(
        f"{folder}/words/**/*_a.wav"
    ).column("key")
    assert len(Corpus.scan(f"{BUCKET}/words-shards/shard-{{001..002}}.tar")) == 6
    assert Corpus.scan(f"{BUCKET}/words/list.csv").column("num_samples") == [300]
    both = Corpus.scan(f"{BUCKET}/words/no") + Corpus.scan([f"{BUCKET}/words/yes"])
    uploaded = Corpus.scan(f"{BUCKET}/words.arrow")
    assert both.root == uploaded.root == f"{BUCKET}/words"
    assert batches(both, "words") == batches(uploaded, "words") == batches(folder / "words", "words")
    with pytest.raises(FileNotFoundError, match="No such object or prefix"):
        Corpus.scan(f"{BUCKET}/word")


@pytest.mark.parametrize("name", ["films", "films-shards"])
def test_an_index_of_the_store_serves_a_local_copy(folder, store, s3, tmp_path, name):
    Corpus.scan(f"{BUCKET}/{name}").save(tmp_path / "index")
    assert batches(Corpus.load(tmp_path / "index", root=folder / name), "films") == batches(
        folder / name, "films"
    )
    assert seaweed.KEY_ID.encode() not in (tmp_path / "index").read_bytes()


def test_an_object_that_was_replaced_is_an_error_until_it_is_scanned_again(folder, store, s3):
    data = (folder / "words/no/00_a.wav").read_bytes()
    for name in "ab":
        store.put(f"changing/{name}.wav", data)
    corpus = Corpus.scan(f"{BUCKET}/changing")
    store.put("changing/a.wav", data[:44] + data[:43:-1])
    with pytest.raises(st.MediaError, match=r"a\.wav: has changed"):
        batches(corpus, "words")
    s3.log.clear()
    updated = Corpus.scan(f"{BUCKET}/changing", previous=corpus)
    assert [exchange.target for exchange in s3.log if exchange.status == 206 and len(exchange.body) > 1] == [
        "/corpus/changing/a.wav"
    ]
    assert batches(updated, "words")


def test_a_wrong_key_is_reported_without_either_key(store, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", wrong := "not" + "-the-key")
    for attempt in (lambda: st.open(f"{BUCKET}/words/no/00_a.wav"), lambda: Corpus.scan(f"{BUCKET}/words")):
        with pytest.raises(PermissionError, match=r"403.*AWS_ACCESS_KEY_ID") as error:
            attempt()
        assert not any(
            key in "".join(traceback.format_exception(error.value)) for key in (wrong, seaweed.KEY_ID)
        )


def test_a_key_that_is_rotated_during_a_run_masks_no_row(store, s3, monkeypatch):
    corpus = Corpus.scan(f"{BUCKET}/words")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "retired")
    with pytest.raises(StoreError, match=r"403 Forbidden \(InvalidAccessKeyId\)"):
        batches(corpus, "words", max_failures=100)


def test_a_presigned_url_is_read_and_indexed(folder, store, s3, tmp_path):
    obstore = pytest.importorskip("obstore")
    url = obstore.sign(store, "GET", "films/dog é+1/0.mp4", datetime.timedelta(hours=1))
    assert st.open(url).video.num_frames == 60
    result = CliRunner().invoke(main, ["index", url, "-o", f"{tmp_path}/i", "--work-dir", f"{tmp_path}/w"])
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert result.exit_code == 0 and b"X-Amz" not in stored + result.output.encode()


@pytest.mark.parametrize(
    "place", ["{bucket}/films", "{bucket}/films-shards/shard-000.tar", "{folder}/films-shards/shard-000.tar"]
)
def test_every_command_takes_urls_and_members(folder, store, s3, tmp_path, place):
    def run(line, *arguments):
        result = CliRunner().invoke(main, [*line.split(), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    corpus, local = place.format(bucket=BUCKET, folder=folder), folder / "films/cat/0.mp4"
    film = f"{corpus}/cat/0.mp4"
    for line in ("boxes", "samples"):
        assert run(line, film) == run(line, local)
    for line in ("rewrite", "repair", "trim --start 0.5 --end 1", "retime --fps 50", "concat"):
        outputs = [tmp_path / "theirs.mp4", tmp_path / "ours.mp4"]
        for source, output in zip((film, local), outputs, strict=True):
            run(line, *[source] * (1 + (line == "concat")), "--force", "-o", output)
        assert outputs[0].read_bytes() == outputs[1].read_bytes()
    assert json.loads(run("info --json", film))["tracks"][0]["num_frames"] == 48
    items = json.loads(run("info --json", corpus))["items"]
    assert items == (3 if place.endswith(".tar") else 4)
    assert f"{items} checked: {items} ok" in run("verify --deep", corpus) and "1 ok" in run("verify", film)
    assert f"{items} items" in run("index --workers 1", corpus, "-o", tmp_path / "index")
    assert f"{items} items" in run("stream", corpus)
    run("labels", corpus, "-o", tmp_path / "labels.txt")
    assert (tmp_path / "labels.txt").read_text().splitlines() == ["cat", "dog é+1"]
