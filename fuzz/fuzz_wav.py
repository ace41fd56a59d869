"""Fuzz the WAV parser and edits with atheris: `python -m fuzz.fuzz_wav -max_total_time=600 -timeout=2`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sampletables"]):
    from tests.wav.exercise import exercise, seeds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        corpus, output = Path(folder, "corpus"), Path(folder, "out.wav")
        corpus.mkdir()
        for index, seed in enumerate(seeds()):
            (corpus / str(index)).write_bytes(seed)
        atheris.Setup([*sys.argv, str(corpus)], lambda data: exercise(data, output))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
