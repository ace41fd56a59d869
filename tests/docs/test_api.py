"""docs/api.md is what the docstrings give, and the docstrings leave nothing public undescribed."""

import pytest

pytest.importorskip("griffe")

from docs import make_api

TOY = '''
Size = int | tuple[int, int]
_SIDE = 8


class Box:
    """A box.

    Args:
        size: Its sides.
        colour: What it once had.
    """

    def __init__(self, size: Size = _SIDE, *, lid: bool = True) -> None:
        self.size = size
        self.weight = 1
        self.unlisted = 2

    def fill(self, thing: str) -> int:
        """Put a thing in.

        Args:
            thing: What goes in.

        Returns:
            The count: how many there
            are now.

        Raises:
            ValueError: It is full.
        """

    def empty(self) -> None: ...

    def internal(self) -> None:
        """Not pinned."""
'''


@pytest.fixture(scope="module")
def entries():
    return make_api.public_entries()


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "sampletables").mkdir()
    (tmp_path / "sampletables" / "__init__.py").write_text(TOY)
    members = ("(size=8, *, lid=True)", ".empty()", ".fill(thing)", ".size", ".weight")
    return make_api.load(tmp_path, "".join(f"sampletables.Box{member}\n" for member in members))


def test_the_page_is_current(entries):
    is_current = make_api.page(entries) == make_api.PAGE.read_text(encoding="utf-8")
    assert is_current, "docs/api.md is stale; run `make docs`"


def test_every_public_name_and_parameter_is_described(entries):
    assert list(make_api.gaps(entries)) == []


def test_each_kind_of_gap_is_found(toy):
    assert list(make_api.gaps(toy)) == [
        "Box does not describe its parameter lid",
        "Box has no parameter colour",
        "Box.empty has no docstring",
        "Box does not describe its attribute weight",
    ]


def test_the_page_writes_signatures_out_and_has_only_pinned_members(toy):
    page = make_api.page(toy)
    assert "Box(size: int | tuple[int, int] = 8, *, lid: bool = True)" in page
    assert "fill(thing: str) -> int" in page
    assert "**Returns:** The count: how many there are now." in page
    assert "- `ValueError`: It is full." in page
    assert "internal" not in page and "unlisted" not in page
