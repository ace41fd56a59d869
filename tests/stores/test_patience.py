"""How long and how often a request is tried, and the settings that decide it."""

import random
import socket
import threading

import pytest

import sampletables as st
from sampletables.errors import StoreError
from sampletables.pipeline import Corpus
from tests.support.http import Server


@pytest.fixture
def url(server, words):
    return f"{server.url}/words/no/00_a.wav"


def drop(exchange):
    exchange.cut = 0


@pytest.mark.parametrize("fault", [drop, lambda e: e.refuse(503), lambda e: e.refuse(429)])
def test_a_server_that_has_answered_is_waited_for_for_minutes(server, url, pauses, fault):
    st.open(url)
    server.fault = lambda exchange: fault(exchange) if sum(pauses) < 200 else None
    chance = random.getstate()
    assert st.open(url).audio.num_samples == 400
    assert pauses[0] < 1 and max(pauses) < 60 and random.getstate() == chance


def test_a_lasting_outage_ends_in_an_error(server, url, pauses):
    server.fault = lambda exchange: exchange.refuse(503)
    with pytest.raises(StoreError, match="503"):
        st.open(url)
    assert 240 < sum(pauses) < 420


def test_an_address_that_has_never_answered_is_given_up_in_seconds(server, pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(StoreError, match="cannot be reached"):
            st.open(f"http://127.0.0.1:{deaf.getsockname()[1]}/a.wav")
    assert 4 < sum(pauses) < 10


def test_the_retries_asked_for_are_made_however_long_they_take(server, url, pauses, monkeypatch):
    monkeypatch.setenv("SAMPLETABLES_RETRIES", "60")
    server.fault = drop
    with pytest.raises(StoreError, match="dropped"):
        st.open(url)
    assert len(server.log) == 61 and sum(pauses) > 1000


def test_a_refusal_is_not_tried_again(server, url, pauses):
    server.fault = lambda exchange: exchange.refuse(403)
    with pytest.raises(StoreError):
        st.open(url)
    assert len(server.log) == 1


def test_a_listing_that_breaks_off_gives_every_file_once(server, buckets, words, pauses):
    def two_pages(exchange):
        if "continuation-token" in exchange.target:
            exchange.list(["no/01_b.wav"])
            exchange.cut = None if pauses else 10
        elif "list-type" in exchange.target:
            exchange.list(["no/00_a.wav"], more="next")

    server.fault = two_pages
    assert Corpus.scan("s3://words/no/").column("key") == ["00_a", "01_b"] and len(pauses) == 1


@pytest.mark.parametrize(("scheme", "prefix"), [("s3", "AWS"), ("gs", "GOOGLE"), ("az", "AZURE")])
def test_a_stores_own_proxy_setting_is_used(server, buckets, words, monkeypatch, scheme, prefix):
    with Server(words.parent) as proxy:
        monkeypatch.setenv(f"{prefix}_PROXY_URL", proxy.url)
        monkeypatch.setenv("SAMPLETABLES_TIMEOUT", "60")
        assert st.open(f"{scheme}://words/no/00_a.wav").audio.num_samples == 400
    assert proxy.log and not server.log


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("AWS_TIMEOUT", "50ms", "timed out"),
        ("AWS_TIMEOUT", "50", "times need a unit"),
        ("AWS_ALLOW_HTTP", "false", "plain HTTP"),
    ],
)
def test_a_stores_own_limits_are_kept(server, buckets, monkeypatch, name, value, message):
    over = threading.Event()
    server.fault = lambda exchange: over.wait(20)
    monkeypatch.setenv("SAMPLETABLES_RETRIES", "0")
    monkeypatch.setenv(name, value)
    with pytest.raises(StoreError, match=message):
        st.open("s3://words/a.wav")
    over.set()
