"""What Chromium, the ffmpeg program and GStreamer make of a file."""

import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pytest

from tests.support.http import Server
from tests.support.signals import read_barcodes

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(
    not CHROMIUM, reason="there is no chromium on the PATH, and CHROMIUM names none; see .ci/players"
)
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="there is no ffmpeg on the PATH")
needs_gstreamer = pytest.mark.skipif(
    not shutil.which("gst-launch-1.0"), reason="there is no gst-launch-1.0 on the PATH; see .ci/players"
)

_AS_RGB = "-map 0:v:0 -fps_mode passthrough -s 160x96 -pix_fmt rgb24 -f rawvideo -"
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --no-proxy-server --disable-dev-shm-usage --mute-audio "
    "--disable-audio-output --autoplay-policy=no-user-gesture-required"
)
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def watch_in_chromium(seeks_by_path):
    """Play each file to its end, then seek to each of its times. The files must share a folder.

    By path: `error`, `duration`, `played` (the time and barcode of each picture seen) and `sought`.
    """
    folder, reports = next(iter(seeks_by_path)).parent, queue.Queue()
    shutil.copy(Path(__file__).with_name("page.html"), folder)

    def answer(exchange):
        if exchange.target.startswith("/report?"):
            reports.put(json.loads(unquote(exchange.target.partition("?")[2])))
        exchange.headers["content-type"] = "text/html" if ".html" in exchange.target else "video/mp4"

    work = json.dumps([(path.name, list(map(float, seeks))) for path, seeks in seeks_by_path.items()])
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with Server(folder) as server, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        server.fault = answer
        address = f"{server.url}/page.html#{quote(work)}"
        command = [CHROMIUM, *_FLAGS.split(), _LOOPBACK_ONLY, *as_root, f"--user-data-dir={profile}", address]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as browser:
            try:
                return {
                    folder / name: seen for name, seen in (reports.get(timeout=120) for _ in seeks_by_path)
                }
            finally:
                os.killpg(browser.pid, signal.SIGKILL)


def ffmpeg(*arguments):
    """Its standard output. Anything that it calls an error fails the test."""
    done = subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *map(str, arguments)], capture_output=True)
    assert not done.returncode and not done.stderr, (arguments, done.stderr.decode())
    return done.stdout


def ffmpeg_barcodes(path, start=None):
    """Every picture of a decode, or with `start` the first one after a seek."""
    source = ["-i", path] if start is None else ["-ss", f"{float(start):.6f}", "-i", path, "-frames:v", 1]
    return _barcodes_in(ffmpeg(*source, *_AS_RGB.split()))


def ffmpeg_sound(path):
    return np.frombuffer(ffmpeg("-i", path, *["-map", "0:a:0", "-ac", "1", "-f", "f32le", "-"]), np.float32)


def gstreamer_sound(path):
    """The sound in mono, as it reaches the end of a pipeline."""
    raw = path.with_suffix(".raw")
    stages = "! qtdemux ! avdec_aac ! audioconvert ! audio/x-raw,format=F32LE,channels=1 ! filesink"
    _launch(f"location={path}", stages, f"location={raw}")
    return np.fromfile(raw, np.float32)


def gstreamer_barcodes(path):
    raw = path.with_suffix(".rgb")
    stages = "! decodebin ! videoconvert ! video/x-raw,format=RGB ! filesink"
    _launch(f"location={path}", stages, f"location={raw}")
    return _barcodes_in(raw.read_bytes())


def _launch(source, stages, sink):
    subprocess.run(["gst-launch-1.0", "-q", "filesrc", source, *stages.split(), sink], check=True, timeout=60)


def _barcodes_in(rgb):
    return read_barcodes(np.frombuffer(rgb, np.uint8).reshape(-1, 96, 160, 3).transpose(0, 3, 1, 2))
