"""Programs keep working: every public name, signature and command flag is pinned in `public_surface.txt`.

After adding to the surface, run `python -m tests.test_public_surface` and `make docs`. To make a class's
member public, first add a line with its dotted name to that file. A line that goes is a broken promise.
"""

import inspect
import re

import click
import pytest

import sampletables as st
from sampletables import pipeline
from sampletables.cli.main import main
from tests.support.paths import ROOT

PINNED = ROOT / "tests" / "public_surface.txt"
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def signature(function):
    """Names, kinds and defaults, without annotations."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    text = str(inspect.Signature([p for p in parameters if p.name != "self"]))
    return re.sub(r"Limits\(.*?\)", "Limits()", re.sub(r" at 0x\w+", "", text))


def pinned_members(path):
    """A class's public members are those that have a line. Each must still exist, with the same signature."""
    return re.findall(rf"^{re.escape(path)}\.(\w+)", PINNED.read_text(), re.MULTILINE)


def describe(prefix, name, value):
    if inspect.ismodule(value):
        return
    if isinstance(value, type) and issubclass(value, Exception):
        yield f"{prefix}.{name} < {', '.join(base.__name__ for base in value.__bases__)}"
        return
    yield f"{prefix}.{name}{signature(value)}"
    for member in pinned_members(f"{prefix}.{name}"):
        # An attribute that only instances have shows in the source.
        own = [base for base in value.__mro__ if base.__module__.startswith("sampletables")]
        declared = re.search(rf"(self\.|^    ){member}\b", "".join(map(inspect.getsource, own)), re.MULTILINE)
        assert hasattr(value, member) or declared, f"{name} has no {member}"
        found = getattr(value, member, None)
        is_method = inspect.isfunction(found) or inspect.ismethod(found)
        yield f"{prefix}.{name}.{member}{signature(found) if is_method else ''}"


def names():
    for module in (st, st.mp4, st.wav):
        yield from ((module, name) for name in module.__all__)
    yield from ((pipeline, name) for group in pipeline._MODULES.values() for name in group)


def flags():
    for name in main.list_commands(None):
        for parameter in main.get_command(None, name).params:
            words = (
                [*parameter.opts, *parameter.secondary_opts]
                if isinstance(parameter, click.Option)
                else ["ARGUMENT"]
            )
            yield from ((name, word) for word in words)


def surface():
    lines = [
        line for module, name in names() for line in describe(module.__name__, name, getattr(module, name))
    ]
    return sorted([*lines, *(f"$ {command} {word}" for command, word in flags())])


def test_the_surface_is_as_pinned():
    pytest.importorskip("torch")
    assert surface() == PINNED.read_text().splitlines()


def test_the_manual_has_every_name_and_flag():
    api = (ROOT / "docs" / "api.md").read_text()
    assert [name for _, name in names() if not re.search(rf"^##+ (\w+\.)?{name}$", api, re.MULTILINE)] == []
    for command, word in flags():
        row = re.search(rf"^\| `{command}\b.*", REFERENCE.split("## Commands")[1], re.MULTILINE)[0]
        assert not word.startswith("--") or word in row, (command, word)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
