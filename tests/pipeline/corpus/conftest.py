import pytest

from sampletables.pipeline import Corpus
from tests.support.corpora import write_wav


@pytest.fixture
def scan(tmp_path):
    """Scans a manifest's text, beside `wav/a.wav` of one second and `wav/b.wav` of half a second."""
    write_wav(tmp_path / "wav/a.wav", 8000)
    write_wav(tmp_path / "wav/b.wav", 4000)

    def scan_text(text, name="list.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Corpus.scan(tmp_path / name, **options)

    return scan_text
