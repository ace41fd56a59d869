"""Fixtures that are encoded once and shared."""

import pytest

from tests.support.encode import encode


@pytest.fixture(scope="session")
def encoded(tmp_path_factory):
    """`encoded("a.mp4", spec, ...)` is the path of a file that no test may change."""
    made = {}

    def path_of(name, *specs, **options):
        key = repr((name, specs, options))
        if key not in made:
            made[key] = encode(tmp_path_factory.mktemp("encoded") / name, *specs, **options)
        return made[key]

    return path_of
