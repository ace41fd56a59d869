import pytest

from sampletables.pipeline import Corpus
from tests.support.corpora import write_films, write_words


@pytest.fixture(scope="package")
def words(tmp_path_factory):
    return Corpus.scan(write_words(tmp_path_factory.mktemp("words")))


@pytest.fixture(scope="package")
def films(tmp_path_factory):
    return Corpus.scan(write_films(tmp_path_factory.mktemp("films")))
