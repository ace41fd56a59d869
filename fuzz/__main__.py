"""Fuzz a parser and its edits with atheris: `python -m fuzz mp4|wav -max_total_time=600 -timeout=2`."""

import sys
import tempfile
from pathlib import Path
from unittest import mock

import atheris

with atheris.instrument_imports(include=["sampletables"]):
    from tests.mp4 import exercise as mp4
    from tests.wav import exercise as wav


def main(format_name: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as name, mock.patch("os.fsync", lambda descriptor: None):
        corpus, output = Path(name, "corpus"), Path(name, "out")
        corpus.mkdir()
        exercise = {"mp4": mp4, "wav": wav}[format_name].exercise
        for index, seed in enumerate(mp4.seeds(Path(name)) if format_name == "mp4" else wav.seeds()):
            (corpus / str(index)).write_bytes(seed)
        atheris.Setup([sys.argv[0], *options, str(corpus)], lambda data: exercise(data, output))
        atheris.Fuzz()


main(*sys.argv[1:])
