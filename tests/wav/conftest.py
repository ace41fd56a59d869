"""Fixtures for the WAV tests."""

import pytest

import sampletables as st


@pytest.fixture
def stored(tmp_path):
    """A function that writes a `Media` and returns the file's bytes."""

    def store(media):
        st.wav.write(tmp_path / "stored.wav", media)
        return (tmp_path / "stored.wav").read_bytes()

    return store
