"""Servers on loopback, and an environment that leads nowhere else."""

import os
import shutil

import pytest

from tests.support import seaweed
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
