"""The ways of real servers: redirects, empty files, odd headers, odd keys, and the spelling of a URL."""

import re

import pytest

import sampletables as st
from sampletables.errors import StoreError
from sampletables.pipeline import Audio, Corpus, Jobs
from tests.support.corpora import whole_batch, write_wav


def test_a_change_is_seen_behind_a_redirect_that_refuses_head(server, tmp_path):
    def redirect(exchange):
        if not exchange.target.endswith("?signed"):
            exchange.refuse(302)
            exchange.headers["location"] = f"{exchange.target}?signed"
        elif exchange.method == "HEAD":
            exchange.refuse(403)

    server.fault, url = redirect, f"{server.url}/a.wav"
    for length in (100, 250):
        write_wav(tmp_path / "a.wav", length)
        assert Jobs(tmp_path / "work").index([url]).column("num_samples") == [length]
        assert Corpus.scan(url).column("num_samples") == [length]


@pytest.mark.parametrize("status", [200, 416])
def test_an_empty_file_is_set_aside_however_its_range_is_answered(server, tmp_path, status):
    def answer(exchange):
        if exchange.status == 416:
            exchange.refuse(status)

    write_wav(tmp_path / "a.wav", 100)
    (tmp_path / "empty.wav").touch()
    server.fault = answer
    corpus = Jobs(tmp_path / "work").index(f"{server.url}/{{a,empty}}.wav")
    assert len(corpus) == 1 and dict(corpus.rejected) == {"empty.wav": "the file is empty"}


@pytest.mark.parametrize(
    ("header", "named"), [("content-disposition", "Content-Disposition"), ("x-amz-meta-title", "metadata")]
)
def test_a_header_that_obstore_refuses_costs_only_its_file(server, buckets, words, header, named):
    def add_header(exchange):
        if exchange.target.endswith("01_b.wav"):
            exchange.headers[header] = 'inline; filename="é.wav"'.encode().decode("latin-1")

    server.fault = add_header
    corpus = Corpus.scan("s3://words/no/{00_a,01_b}.wav")
    assert len(corpus) == 1 and f"{named} that is not ASCII" in dict(corpus.rejected)["01_b.wav"]


ODD_KEYS = ["no//a.wav", "no/./a.wav", "no/../a.wav", "no/a\x1b.wav"]


@pytest.mark.parametrize("key", ODD_KEYS)
def test_a_key_that_stops_a_listing_is_named(server, buckets, key):
    server.fault = lambda exchange: exchange.list(["no/00_a.wav", key])
    shown = re.escape(key.encode("unicode_escape").decode())
    with pytest.raises(StoreError, match=f'^s3://words/no: .* the key "{shown}".*give a manifest'):
        Corpus.scan("s3://words/no/")


@pytest.mark.parametrize("key", ODD_KEYS)
def test_an_odd_key_in_a_list_costs_only_itself(buckets, words, key):
    corpus = Corpus.scan(["s3://words/no/00_a.wav", f"s3://words/{key}"], root="s3://words")
    assert len(corpus) == 1 and "rename the object" in dict(corpus.rejected)[key]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        *((path, path) for path in ("a%2Bb", "a+b", "a%20b", "a%2520b", "a%3Db%26c", "a%2Fb", "a//b")),
        *((path, path) for path in ("%C3%A9", "%c3%a9", "%E9", "a%0Ab", "a%3Fb", "a%7Eb", "(a),b=c;d@~")),
        ("é #%", "%C3%A9%20%23%25"),
        ("é #%%2B", "%C3%A9%20%23%25%2B"),
        ("a/../b", "b"),
    ],
)
def test_a_server_sees_a_path_as_it_was_spelled(server, given, sent):
    for query in ("", "?sig=1"):
        with pytest.raises(FileNotFoundError):
            st.open(f"{server.url}/{given}{query}")
        assert server.log[-1].target == f"/{sent}{query}"


@pytest.mark.parametrize("name", ["a%20b.wav", "a b.wav", "what?.wav"])
def test_an_index_finds_its_files_on_disk_and_under_a_web_root(server, tmp_path, name):
    write_wav(tmp_path / "words" / name, 5)
    Corpus.scan(tmp_path / "words").save(tmp_path / "index")
    remote = Corpus.load(tmp_path / "index", root=f"{server.url}/words")
    remote.save(tmp_path / "remote-index")
    for corpus in (remote, Corpus.load(tmp_path / "remote-index", root=tmp_path / "words")):
        assert whole_batch(corpus, x=Audio()).lengths["x"].tolist() == [5]
