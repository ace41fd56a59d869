"""Corpora with enough files for several parts."""

import pytest

from tests.support.corpora import write_wav, write_words
from tests.support.shards import shards_of


@pytest.fixture
def words(tmp_path):
    return write_words(tmp_path / "words")


@pytest.fixture
def shards(words, tmp_path):
    """Six parts."""
    return shards_of(words, tmp_path / "shards", 2)


@pytest.fixture
def many(tmp_path):
    """Three parts, and a bad file."""
    for item in range(300):
        write_wav(tmp_path / f"many/{item % 3}/{item:03}.wav", 10 + item)
    (tmp_path / "many/bad.wav").write_text("text")
    return tmp_path / "many"
