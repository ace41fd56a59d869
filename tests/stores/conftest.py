"""Servers on loopback, and an environment that leads nowhere else."""

import os
import shutil

import pytest

from tests.support import seaweed
from tests.support.corpora import write_words
from tests.support.http import Server


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """Without the developer's own endpoints, keys and proxies."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_", "SAMPLETABLES_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def server(tmp_path):
    """A web server of `tmp_path`."""
    pytest.importorskip("obstore")
    with Server(tmp_path) as running:
        yield running


@pytest.fixture
def buckets(server, monkeypatch):
    """Makes s3://, gs:// and az:// URLs lead to the folders of `server`, with no credentials."""
    for endpoint in ("AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(endpoint, server.url)
        monkeypatch.setenv(f"{endpoint.partition('_')[0]}_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each pause between retries. None of them is really waited for."""
    seconds = []
    monkeypatch.setattr("sampletables.stores.objects.pause", seconds.append)
    monkeypatch.setattr("sampletables.stores.objects._answered", set())
    return seconds


@pytest.fixture
def words(tmp_path):
    return write_words(tmp_path / "words")


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    pytest.importorskip("obstore")
    if not shutil.which("weed"):
        pytest.skip('SeaweedFS is not on the PATH; run with PATH="$(.ci/seaweedfs):$PATH"')
    with seaweed.seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield port


@pytest.fixture
def s3(s3_port, monkeypatch):
    """A proxy in front of SeaweedFS, to which s3:// URLs lead."""
    with Server(upstream=s3_port) as proxy:
        for name, value in seaweed.environment(proxy.server_port).items():
            monkeypatch.setenv(name, value)
        yield proxy
