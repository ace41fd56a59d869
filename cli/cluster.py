"""Running a command's job where its `cluster_options` say."""

import importlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Literal

import click

from sampletables.cli.corpus_input import refusals
from sampletables.cli.output import progress_bar
from sampletables.errors import MediaError
from sampletables.pipeline.jobs.jobs import Jobs
from sampletables.stores.locations import as_location

_RUN_AGAIN = "run the command again, with --work-dir to keep the parts that are finished"


def thread_pool(workers: int | None) -> Executor:
    return ThreadPoolExecutor(workers or os.cpu_count())


@contextmanager
def open_jobs(
    label: str,
    local_pool: Callable[[int | None], AbstractContextManager[Executor | None]],
    *,
    workers: int | None,
    work_dir: str | None,
    scheduler: str | None,
    rank: int | Literal["auto"] | None,
    world_size: int | None,
) -> Iterator[Jobs]:
    """Takes the values of `cluster_options`. Afterwards it says what was skipped or left to other ranks."""
    if isinstance(rank, int) != (world_size is not None):
        raise click.UsageError("give --rank N with --world-size, or --rank auto alone")
    if scheduler and workers:
        raise click.UsageError("--workers does not apply with --scheduler: the cluster has its own")
    with ExitStack() as stack:
        executor = stack.enter_context(_dask(scheduler) if scheduler else local_pool(workers))
        progress = stack.enter_context(progress_bar(label))
        try:
            jobs = Jobs(
                work_dir, executor=executor, rank=rank or 0, world_size=world_size or 1, progress=progress
            )
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        try:
            with refusals():
                yield jobs
        except BrokenExecutor:
            raise MediaError(f"a worker process was killed, perhaps for memory; {_RUN_AGAIN}") from None
    tally = jobs.tally
    if work_dir:
        rest = (
            f"; {tally.missing:,} are left to other ranks, the last of which merges" if tally.missing else ""
        )
        click.echo(f"parts: {tally.ran:,} run, {tally.skipped:,} skipped as done{rest}", err=True)


@contextmanager
def _dask(address: str) -> Iterator[Executor]:
    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise MediaError('--scheduler needs Dask; in the checkout, run: pip install ".[dask]"') from None
    name = as_location(address)
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MediaError(f"{name}: no Dask scheduler answers there ({error})") from None
    with client:
        if not client.nthreads():
            click.echo(f"{name}: the cluster has no workers yet; waiting for one", err=True)
        try:
            # A part reads files, so an equal one from an earlier run must not be taken for it.
            yield client.get_executor(pure=False)
        except distributed.KilledWorker:
            raise MediaError(f"{name}: one part killed every worker that ran it; {_RUN_AGAIN}") from None
        except CancelledError:
            raise MediaError(f"{name}: the scheduler went away; {_RUN_AGAIN}") from None
