"""Ctrl-C ends a program that waits for a server, although the server never answers."""

import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

from sampletables.pipeline import Corpus
from tests.support.paths import CASES

START = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
import sampletables as st
from sampletables.pipeline import Audio, ByCount, Corpus, Loader
"""


def interrupt(server, program, is_stalled=lambda exchange: True):
    """Runs the program until it waits for the server, and then until Ctrl-C has ended it."""
    waiting, over = threading.Event(), threading.Event()

    def stall(exchange):
        if is_stalled(exchange):
            waiting.set()
            over.wait()

    server.fault = stall
    command = [sys.executable, "-c", START + program.replace("URL", server.url)]
    with subprocess.Popen(command, cwd=server.folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert waiting.wait(60)
            time.sleep(0.5)  # A thread that is just starting may take the signal from the main one.
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
            over.set()
    assert said.splitlines()[-1] in ("KeyboardInterrupt", "Aborted!")


@pytest.fixture(autouse=True)
def endless_timeout(own_environment, monkeypatch):
    monkeypatch.setenv("SAMPLETABLES_TIMEOUT", "9999")


def test_ctrl_c_ends_the_opening_of_a_file(server):
    interrupt(server, "st.open('URL/a.wav')")


def test_ctrl_c_ends_a_loader_and_the_requests_it_has_sent_ahead(server, tmp_path):
    shutil.copy(CASES / "av_control.mp4", tmp_path / "a.mp4")
    Corpus.scan(f"{server.url}/a.mp4").save(tmp_path / "index")
    for_header = {exchange.asked["range"] for exchange in server.log}

    def is_for_packets(exchange):
        return exchange.asked["range"] not in for_header and not exchange.asked["range"].startswith(
            "bytes=0-"
        )

    interrupt(server, "list(Loader(Corpus.load('index'), {'a': Audio()}, ByCount(1)))", is_for_packets)
