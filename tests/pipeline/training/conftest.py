"""One small corpus for the training tests, which need torch."""

import pytest

from tests.support.corpora import feature_corpus

LENGTHS = [5, 1, 9, 3, 12, 2, 7, 4, 6]


@pytest.fixture
def corpus(tmp_path):
    """Frame t of item i is (i, t), and is labelled (i + t) % 3. The item is labelled i % 3."""
    cells = {
        f"{item:02}": {"label": item % 3, "frames": [(item + t) % 3 for t in range(length)]}
        for item, length in enumerate(LENGTHS)
    }
    return feature_corpus(tmp_path / "corpus", LENGTHS).join(cells)
