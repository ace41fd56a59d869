"""The code in the README and the manual runs, and their links lead somewhere."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import soundfile

from tests.cli.running import succeed
from tests.support.encode import AudioSpec, VideoSpec, encode
from tests.support.paths import ROOT
from tests.support.signals import chirp

PAGES = sorted(page.name for page in (ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^(?:<!-- needs: (.*?) -->\n)?```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A block of text shows what the code before it prints.
OUTPUT = re.compile(r"^```\n\n```text\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# What else a block may need, a GPU or a network, is never there in CI.
MODULES = {"dask": "distributed", "remote": "obstore"}
MODULES |= {name: name for name in ("torch", "jax", "lightning", "transformers")}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    encode(folder / "talk.mp4", VideoSpec(frames=100), AudioSpec(samples=192_000))
    soundfile.write(folder / "speech.wav", chirp(32_000, 16_000), 16_000)
    for label in ("no", "yes"):
        for kind in ("data", "words"):
            (folder / kind / label).mkdir(parents=True)
        for number in range(4):
            shutil.copy(folder / "talk.mp4", folder / "data" / label / f"{label}{number}.mp4")
        for number in range(8):
            sound = chirp(8000 + 999 * number, 16_000, 9999 * len(label))
            soundfile.write(folder / "words" / label / f"{label}{number}.wav", sound, 16_000)
    return folder


def run_blocks(page):
    """Python blocks share their names. Of shell blocks, the lines that call `sampletables` are run."""
    names, count = {"__name__": "page"}, 0
    for needs, language, code in BLOCK.findall(page.read_text()):
        if all(
            need in MODULES and importlib.util.find_spec(MODULES[need]) for need in re.findall(r"\w+", needs)
        ):
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            for line in re.findall(r"^sampletables (.*)", code, re.MULTILINE) if language == "sh" else ():
                succeed(*shlex.split(line, comments=True))
            count += 1
    return count


@pytest.mark.parametrize("name", [name for name in PAGES if BLOCK.search((ROOT / "docs" / name).read_text())])
def test_the_code_of_a_page_runs(name, files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    if not run_blocks(ROOT / "docs" / name):
        pytest.skip("its blocks need an extra that is not installed")
    printed = capsys.readouterr().out
    for shown in OUTPUT.findall((ROOT / "docs" / name).read_text()):
        assert shown in printed


def test_the_readme_runs_on_the_files_of_the_demo(tmp_path, monkeypatch, capsys):
    subprocess.run([sys.executable, ROOT / "examples" / "demo.py"], cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path / "demo-output")
    run_blocks(ROOT / "README.md")
    assert capsys.readouterr().out.startswith("100 192000 4\n(8, 16, 3, 224, 224)")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *(ROOT / "docs" / name for name in PAGES)], ids=lambda p: p.name
)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                path,
                anchor,
            )
