"""Output files are whole, in their folder and apart, whatever the keys, the model and the disk do."""

import errno
import os
import unicodedata

import numpy as np
import pytest

from sampletables import MediaError
from sampletables.pipeline import Corpus, Features, OfflineEvaluator
from tests.support.corpora import feature_corpus


@pytest.fixture
def corpus(tmp_path):
    return feature_corpus(tmp_path / "in", [3, 9, 2, 4])


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr("sampletables.pipeline.jobs.offline.evaluator.time.sleep", seconds.append)
    return seconds


def evaluator(corpus, folder, model=lambda chunk: chunk["x"], outputs=None, **options):
    options = {"chunk_frames": 4, **options}
    return OfflineEvaluator(model, corpus, {"x": Features()}, outputs or {"y": "npy"}, folder, **options)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def assert_copies(job, keys):
    assert files_in(job.folder) == [f"y/{key}.npy" for key in keys]
    for item in job.corpus.filter(key=keys):
        assert np.array_equal(np.load(job.path(item.key, "y")), np.load(item.path))


def with_keys(folder, keys):
    catalog = feature_corpus(folder, [2] * len(keys))._catalog
    return Corpus(catalog.derive(catalog.table.set_column(0, "key", [keys])))


def test_no_key_leaves_the_folder_or_shares_a_file(tmp_path):
    keys = ["../up", "../../up", str(tmp_path / "absolute"), "..", ".", "", "/", "a", "a/", "/a", "./a", "A"]
    keys += [
        "a//b",
        "a/b",
        "a\\b",
        "a%5Cb",
        "a.npy",
        "a.npy/b",
        "a.NPY/c",
        "%",
        "%2E.",
        "C:x",
        "nul\0",
        "a\n",
    ]
    keys += ["\u00e9", "e\u0301", "\u8a9e" * 300, "\u8a9e" * 301, "x" * 300 + "/y", ".hidden"]
    job = evaluator(with_keys(tmp_path / "in", keys), tmp_path / "deep/out")
    assert job.run().written == len(keys)
    made = [name for name in files_in(tmp_path) if not name.startswith("in/")]
    assert all(name.startswith("deep/out/y/") and "/." not in name for name in made)
    assert len({unicodedata.normalize("NFC", name).casefold() for name in made}) == len(keys)
    assert [np.load(job.path(key, "y"))[0, 0] for key in keys] == list(range(len(keys)))
    assert job.path("a/b", "y") == job.folder / "y/a/b.npy"


def test_one_key_for_two_items_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"00\.npy.*02\.npy.*have one key"):
        evaluator(with_keys(tmp_path / "in", ["a", "b", "a"]), tmp_path / "out")


def test_a_link_inside_the_folder_is_not_followed(tmp_path):
    for name in ("out/y", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "out/y/a").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match="a link leads this elsewhere"):
        evaluator(with_keys(tmp_path / "in", ["a/b/c"]), tmp_path / "out").run()
    assert not list((tmp_path / "elsewhere").iterdir())


def test_an_interrupted_run_leaves_whole_files_and_a_rerun_does_the_rest(corpus, tmp_path):
    seen = []

    def model(chunk):
        seen.extend(chunk["x"][:, 0].tolist())
        if len(seen) == 12:
            assert [name for name in files_in(tmp_path / "out") if "/." not in name] == ["y/00.npy"]
            raise KeyboardInterrupt
        return chunk["x"]

    job = evaluator(corpus, tmp_path / "out", model)
    with pytest.raises(KeyboardInterrupt):
        job.run()
    assert_copies(job, ["00"])
    seen[:], calls = [0] * 13, []
    report = job.run(progress=lambda *done: calls.append(done))
    assert (report.written, report.skipped, set(seen[13:])) == (3, 1, {1, 2, 3})
    assert calls == [(2, 4), (3, 4), (4, 4)]
    assert_copies(job, ["00", "01", "02", "03"])
    assert str(job.run()) == "wrote 0 items (0 frames), skipped 4"


def test_a_rerun_adds_only_the_missing_output(corpus, tmp_path):
    evaluator(corpus, tmp_path / "out").run()
    job = evaluator(
        corpus, tmp_path / "out", lambda c: dict.fromkeys("yz", -c["x"]), {"y": "npy", "z": "npy"}
    )
    assert job.run().written == 4
    assert np.array_equal(np.load(job.path("01", "y")), -np.load(job.path("01", "z")))


def fail(monkeypatch, function, calls, code):
    real, count = getattr(os, function), iter(range(1000))

    def failing(*arguments):
        if next(count) in calls:
            raise OSError(code, os.strerror(code))
        return real(*arguments)

    monkeypatch.setattr(os, function, failing)


@pytest.mark.parametrize("function", ["fsync", "replace", "mkdir"])
def test_a_transient_write_error_is_retried(corpus, tmp_path, monkeypatch, waits, function):
    fail(monkeypatch, function, {1, 2}, errno.EIO)
    job = evaluator(corpus, tmp_path / "out")
    assert str(job.run()) == "wrote 4 items (18 frames), skipped 0"
    assert waits[0] == 0.1
    assert_copies(job, ["00", "01", "02", "03"])


@pytest.mark.parametrize(("code", "wanted"), [(errno.EIO, [0.1, 0.2, 0.4]), (errno.EROFS, [])])
def test_a_lasting_write_error_is_raised_with_its_file(corpus, tmp_path, monkeypatch, waits, code, wanted):
    fail(monkeypatch, "fsync", range(1, 1000), code)
    job = evaluator(corpus, tmp_path / "out", retries=3)
    with pytest.raises(OSError, match=r"01\.npy"):
        job.run()
    assert waits == wanted
    assert_copies(job, ["00"])


def test_an_error_of_the_model_names_the_items_and_is_not_retried(corpus, tmp_path, waits):
    def model(chunk):
        raise OSError(errno.EIO, "the model's own")

    with pytest.raises(OSError, match="while evaluating '00' to '01'"):
        evaluator(corpus, tmp_path / "out", model).run()
    assert not waits


@pytest.mark.parametrize("keep", [False, True])
def test_nan_and_infinity_are_reported_by_item(corpus, tmp_path, caplog, keep):
    def model(chunk):
        item, frame = chunk["x"].T
        # 1e300 is finite until HTK stores it.
        return {"y": np.where((item == 1) & (frame >= 6), np.nan, 0), "z": np.where(item == 3, 1e300, 0)}

    job = evaluator(corpus, tmp_path / "out", model, {"y": "npy", "z": "htk"}, keep_non_finite=keep)
    report = job.run()
    assert report.non_finite == {"01": {"y": 6}, "03": {"z": 0}}
    assert "NaN or infinity in 2, such as '01'" in str(report) and "first at frame 6" in caplog.text
    assert len(files_in(job.folder)) == 2 * report.written == (8 if keep else 4)
    assert job.run().non_finite == ({} if keep else report.non_finite)


def test_an_item_that_fails_part_way_gets_no_file_and_harms_no_other(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("sampletables.pipeline.streams.caches.SEQUENCE_BYTES", 0)

    def model(chunk):
        if chunk["x"][:, 0].max() == 1:
            (tmp_path / "in/01.npy").unlink(missing_ok=True)
        return chunk["x"]

    job = evaluator(
        corpus, tmp_path / "out", model, chunk_frames=2, context=(1, 2), workers=0, max_failures=1
    )
    assert list(job.run().failed) == ["01"]
    assert_copies(job, ["00", "02", "03"])
    with pytest.raises((OSError, MediaError), match=r"01\.npy"):
        evaluator(corpus, tmp_path / "out").run()


def test_an_item_with_no_frames_is_reported(tmp_path):
    job = evaluator(feature_corpus(tmp_path / "in", [2, 0, 3]), tmp_path / "out")
    assert job.run().failed == {"01": "it has no frames"}
    assert_copies(job, ["00", "02"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda chunk: chunk["x"][::2], r"shape \(2, 2\) for 4 frames"),
        (lambda chunk: None, "return real numbers"),
        (lambda chunk: {"other": 1}, r"returned \['other'\]"),
        (lambda chunk: chunk["x"][:, : 1 + int(chunk["x"][0, 0])], r"shape \(1,\), and is now"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(corpus, tmp_path, model, message):
    with pytest.raises(ValueError, match=message):
        evaluator(corpus, tmp_path / "out", model).run()


@pytest.mark.parametrize(
    "options",
    [
        {"chunk_frames": 0},
        {"context": 3},
        {"context": (1, -1)},
        {"outputs": {"y": "csv"}},
        {"outputs": ["y"]},
    ],
)
def test_impossible_settings_are_refused_at_once(corpus, tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        evaluator(corpus, tmp_path / "out", **options)
