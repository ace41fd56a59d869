"""The right answers for our own cases and for the public corpus."""

import json

import pytest

from tests.support.paths import CASES, CORPUS

CASE_FACTS = json.loads((CASES / "expected.json").read_text())
_CORPUS_FACTS = json.loads((CORPUS / "expected.json").read_text()) if CORPUS.is_dir() else {}
CORPUS_MP4_FACTS = {name: facts for name, facts in _CORPUS_FACTS.items() if facts["format"] == "mp4"}


def cases_with(field):
    return [name for name, facts in CASE_FACTS.items() if field in facts]


def expected_frames(name):
    return [number for start, stop in CASE_FACTS[name]["frames"] for number in range(start, stop)]


def corpus_mp4s(kind=None, clear_only=False):
    """Parameters: the corpus's MP4 files, or one skipped stand-in where the corpus is absent."""
    handler = {"video": "vide", "audio": "soun"}.get(kind)
    names = [
        name
        for name, facts in CORPUS_MP4_FACTS.items()
        if any(handler in (None, track["handler"]) for track in facts["tracks"].values())
        and not (clear_only and any(track.get("encrypted") for track in facts["tracks"].values()))
    ]
    return names or [
        pytest.param("", marks=pytest.mark.skip(reason="the public corpus is not at ../shared/corpus"))
    ]
