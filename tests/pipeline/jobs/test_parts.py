"""Parts are shared among executors and ranks, published, skipped when done, and merged."""

import dataclasses
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import sampletables as st
from sampletables.pipeline import Corpus, Jobs
from sampletables.pipeline.jobs import index_job
from sampletables.pipeline.jobs.parts import read_part
from tests.cli.running import run
from tests.support.corpora import touch, write_wav
from tests.support.shards import shards_of


def tally(jobs):
    """(parts, ran, skipped, missing)"""
    return dataclasses.astuple(jobs.tally)


def same(corpus, source):
    other = Corpus.scan(source)
    return (corpus.table, corpus.rejected, corpus.fingerprint) == (
        other.table,
        other.rejected,
        other.fingerprint,
    )


def test_any_executor_gives_the_corpus_of_a_scan(many, shards, monkeypatch):
    monkeypatch.setattr(index_job, "_BATCH_ROWS", 100)
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2, get_context("spawn")) as processes:
        for executor in (None, threads, processes):
            assert same(Jobs(executor=executor).index([many, shards]), [many, shards])


def test_only_parts_whose_files_or_settings_changed_run_again(many, tmp_path):
    calls = []
    jobs = Jobs(tmp_path / "work", progress=lambda *call: calls.append(call))
    assert same(jobs.index(many), many) and tally(jobs) == (3, 3, 0, 0) and calls == [(1, 3), (2, 3), (3, 3)]
    assert same(jobs.index(many), many) and tally(jobs) == (3, 0, 3, 0)
    write_wav(many / "0/000.wav", 999)
    assert jobs.index(many)[0].num_samples == 999 and tally(jobs) == (3, 1, 2, 0)
    assert jobs.index(many, labels=lambda path: path.stem)[1].label == "003" and jobs.tally.ran == 0
    assert same(jobs.index(many, limits=st.Limits(tracks=5)), many) and jobs.tally.ran == 3


def test_a_job_that_was_interrupted_goes_on_from_its_finished_parts(shards, tmp_path):
    def stop(done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Jobs(tmp_path / "work", progress=stop).index(shards)
    parts = sorted((tmp_path / "work").iterdir())
    assert len(parts) == 4
    parts[0].write_bytes(parts[0].read_bytes()[:-30])
    assert same((jobs := Jobs(tmp_path / "work")).index(shards), shards) and tally(jobs) == (6, 3, 3, 0)


def test_the_last_rank_merges_and_never_a_stale_part(words, shards, tmp_path):
    ranks = [Jobs(tmp_path / "work", rank=rank, world_size=4) for rank in range(4)]
    assert [ranks[rank].index(shards) for rank in (2, 0, 3)] == [None] * 3
    assert tally(ranks[0]) == (6, 2, 0, 3) and same(ranks[1].index(shards), shards)
    write_wav(words / "no/02_c.wav", 77)
    touch(shutil.copy(shards_of(words, tmp_path / "new", 2) / "shard-001.tar", shards))
    assert ranks[0].index(shards) is None and tally(ranks[0]) == (6, 0, 2, 1)
    assert ranks[1].index(shards)[2].num_samples == 77


def test_more_ranks_than_parts_do_no_harm(words, tmp_path):
    results = [Jobs(tmp_path / "work", rank=rank, world_size=3).index(words) for rank in (2, 0, 1)]
    assert results[0] is None and same(results[1], words) and same(results[2], words)


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")])
def test_the_command_takes_its_rank_from_the_launcher(shards, tmp_path, monkeypatch, names):
    for name in ("RANK", "WORLD_SIZE", "SLURM_PROCID", "SLURM_NTASKS"):
        monkeypatch.delenv(name, raising=False)
    line = ["index", shards, "-o", tmp_path / "index", "--work-dir", tmp_path / "work", "--rank", "auto"]
    assert run(*line).exit_code == 2
    monkeypatch.setenv(names[1], "2")
    monkeypatch.setenv(names[0], "1")
    first = run(*line)
    assert first.exit_code == 0 and "3 are left to other ranks" in first.stderr
    assert not (tmp_path / "index").exists()
    monkeypatch.setenv(names[0], "0")
    assert "12 items" in run(*line).stdout and same(Corpus.load(tmp_path / "index"), shards)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rank 0", "with --world-size"),
        ("--world-size 2", "with --world-size"),
        ("--rank -1 --world-size 2", "neither a number"),
        ("--rank 0 --world-size 2", "--work-dir"),
        ("--rank 2 --world-size 2 --work-dir unused", "ranks count from 0"),
        ("--scheduler nowhere://unused --workers 2", "does not apply"),
    ],
)
def test_impossible_options_are_refused(words, options, message):
    result = run("verify", words, *options.split())
    assert result.exit_code == 2 and message in result.stderr


def test_a_part_of_version_1_opens_and_a_later_one_is_refused(tmp_path):
    stored = Path(__file__).with_name("part-v1.arrow")
    outcome, receipt = read_part(stored)
    probed = index_job.probed_of(outcome)
    assert probed.items["num_samples"].to_pylist() == [10, 20, 30, 40, 50] and probed.kept == [1, 2, 3, 4, 5]
    assert probed.rejected[0].path == "broken.wav" and outcome.settled and len(receipt.inputs) == 32
    (tmp_path / "later").write_bytes(stored.read_bytes().replace(b'"version": 1', b'"version": 9'))
    with pytest.raises(st.UnsupportedError, match="version 9"):
        read_part(tmp_path / "later")
