import pytest

from sampletables.pipeline import Corpus
from tests.support.corpora import write_words


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return Corpus.scan(write_words(tmp_path_factory.mktemp("words")))
