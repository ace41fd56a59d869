"""The editing commands: what they write, and that they lose nothing."""

import resource
import shutil
import signal
import subprocess
import sys
from fractions import Fraction

import pytest
import soundfile

import sampletables as st
from sampletables.cli.parameters import parse_time
from sampletables.cli.timestamps import read_timestamps
from tests.cli.running import run, succeed
from tests.support import oracle
from tests.support.paths import CASES

CONTROL, WAV = CASES / "av_control.mp4", CASES / "w_control_s16.wav"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.mp4"


@pytest.mark.parametrize(("start", "end"), [("1.32", "2.52"), ("00:00:01.320", "0:02,52")])
def test_trim(start, end, out):
    succeed("trim", CONTROL, "--start", start, "--end", end, "-o", out)
    assert oracle.barcodes(out) == list(range(33, 63)) and st.open(out).audio.num_samples == 57_600


def test_trim_at_keyframes_prints_the_range(out):
    said = succeed("trim", CONTROL, "--start", 1.32, "--end", 2.52, "--keyframes", "-o", out)
    frames = oracle.barcodes(out)
    assert said == f"cut from 1 s to {(frames[-1] + 1) / 25:g} s\n" and frames[0] == 25 and frames[-1] >= 62


def test_concat(out):
    succeed("concat", CASES / "part_a_bframes.mp4", CASES / "part_b_timescale_90000.mp4", "-o", out)
    assert oracle.barcodes(out) == list(range(100))


def test_rewrite_options(out):
    succeed("rewrite", CONTROL, "--fragment", 1, "--drop", 2, "-o", out)
    assert out.read_bytes().count(b"moof") == 4 and list(oracle.packets(out)) == [1]


def test_retime(out, tmp_path):
    succeed("retime", CONTROL, "--fps", "30000/1001", "-o", out)
    assert oracle.frame_times(out)[99] == Fraction(99 * 1001, 30000)
    (tmp_path / "times.txt").write_text("".join(f"{n * n / 1000}\n" for n in range(100)))
    succeed("retime", CONTROL, "--timestamps", tmp_path / "times.txt", "-o", out, "--force")
    assert oracle.frame_times(out) == [Fraction(n * n, 1000) for n in range(100)]


def test_repair_says_what_it_changed(out):
    assert "rebuilt stss" in succeed("repair", CASES / "v_stss_missing.mp4", "-o", out)
    assert "nothing to mend" in succeed("repair", out, "-o", out, "--force")


def test_the_edits_take_wav(tmp_path):
    sound, rate = soundfile.read(WAV, dtype="int16")
    a, b, c, d = (tmp_path / f"{name}.wav" for name in "abcd")
    succeed("trim", WAV, "--start", 0.25, "--end", 0.5, "-o", a)
    succeed("concat", a, a, "-o", b)
    succeed("rewrite", b, "-o", c)
    succeed("repair", c, "-o", d)
    assert soundfile.read(d, dtype="int16")[0].tolist() == 2 * sound[rate // 4 : rate // 2].tolist()


@pytest.mark.parametrize(
    "arguments",
    [
        ["trim", CONTROL, "--start", "soon"],
        ["trim", CONTROL, "--start", 3, "--end", 2],
        ["retime", CONTROL],
        ["retime", CONTROL, "--fps", "1/0"],
        ["rewrite", CONTROL, "--fragment", 0],
        ["rewrite", WAV],
    ],
)
def test_bad_usage_is_status_2(arguments, out):
    assert run(*arguments, "-o", out).exit_code == 2 and not out.exists()


WRITING_COMMANDS = [
    ["trim", CONTROL],
    ["trim", WAV],
    ["concat", CONTROL, CONTROL],
    ["rewrite", CONTROL],
    ["retime", CONTROL, "--fps", 30],
    ["repair", WAV],
    ["plot", CONTROL],
    ["preview", CONTROL],
    ["index", CONTROL],
    ["labels", CONTROL],
]


@pytest.mark.parametrize("name", ["-", "x.mp3", "x.MKV", "x.jpg"])
@pytest.mark.parametrize("arguments", WRITING_COMMANDS, ids=lambda arguments: arguments[0])
def test_a_dash_or_another_format_s_suffix_is_refused(arguments, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(*arguments, "-o", name)
    assert result.exit_code == 2 and "name" in result.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "source", "names", "signature"),
    [
        ("trim", CONTROL, ["x.mov", "x.M4A", "x.m4b", "x.bin", "x", "x.mp3.part", "./-"], b"ftyp"),
        ("trim", WAV, ["x.WAV", "x.bwf", "x.take2"], b"WAVE"),
        ("plot", CONTROL, ["x"], b"PNG"),
    ],
)
def test_a_suffix_of_the_same_format_or_an_unknown_one_is_taken(
    command, source, names, signature, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in names:
        succeed(command, source, "-o", name)
        assert signature in (tmp_path / name).read_bytes()[:12]


def test_an_existing_file_is_replaced_only_with_force(out):
    shutil.copyfile(CONTROL, out)
    result = run("trim", out, "--end", 1, "-o", out)
    assert result.exit_code == 1 and "--force" in result.stderr and out.read_bytes() == CONTROL.read_bytes()
    succeed("trim", out, "--end", 1, "-o", out, "--force")
    assert oracle.barcodes(out) == list(range(25)) and list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("source", [CONTROL, WAV])
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_while_writing_leaves_the_old_output(source, killed, tmp_path):
    # At the file size limit a write fails, or with the signal's default action the process dies on the spot.
    out = tmp_path / f"out{source.suffix}"
    out.write_bytes(b"old")
    code = "import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL);" * killed
    code += "from sampletables.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-B", "-c", code, "rewrite", source, "-o", out, "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert out.read_bytes() == b"old" and result.returncode == (-signal.SIGXFSZ if killed else 1)
    assert killed or (result.stderr == f"{out}: File too large\n" and list(tmp_path.iterdir()) == [out])


@pytest.mark.parametrize(
    "text", ["83.5", "83,5", "83.5s", "1:23.5", "00:01:23.500", "00:01:23,500", " 8.35e1 "]
)
def test_times_as_people_type_them(text):
    assert parse_time(text) == Fraction(167, 2)


@pytest.mark.parametrize("text", ["1,000", "1:75", "00:00:01:12", "nan", ""])
def test_ambiguous_times_are_refused(text):
    with pytest.raises(ValueError, match=repr(text)):
        parse_time(text)


@pytest.mark.parametrize(
    "text",
    [
        "0\n0.04\n1.5\n",
        "\ufeff0\r\n\r\n0,04\r\n1,5\r\n",
        "# timestamp format v2\n0\n40\n1500\n",
        "My film\n\nframe,Time\n0,0\n1,0.04\n,\n2,1.5\n",
        "Frame;TIME (ms)\n0;0\n1;40\n2;1500\n",
        "time\tnote\n00:00:00.000\ta\n00:00:00.040\tb\n00:00:01.500\tc\n",
        "frame,time\n,s\n0,0\n1,0.04\n2,1.5\n",
        "0.000000,\n0.040000\n1.500000\n",
    ],
)
def test_timestamp_files_as_people_save_them(text, tmp_path):
    (tmp_path / "times").write_bytes(text.encode())
    assert read_timestamps(str(tmp_path / "times")) == [0, Fraction(1, 25), Fraction(3, 2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("title", "no timestamps"),
        ("frame,time\n0,\n1,\n", "line 2"),
        ("frame\n0\n1\n", "only column"),
        ("0;1\n1;2", "2 columns"),
        ("0\nsoon\n", "line 2"),
    ],
)
def test_unclear_timestamp_files_name_the_cause(text, cause, tmp_path):
    (tmp_path / "times").write_text(text)
    with pytest.raises(st.MalformedError, match=cause):
        read_timestamps(str(tmp_path / "times"))
