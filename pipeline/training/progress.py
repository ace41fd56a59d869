"""How fast training goes, for a callback and a progress bar."""

import operator
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sampletables.pipeline.loader.batch import Batch
from sampletables.pipeline.loader.loader import Loader
from sampletables.pipeline.training.step import StepResult

_RECENT_STEPS = 50


@dataclass(frozen=True, kw_only=True)
class Progress(StepResult):
    """The `StepResult` of the step just taken, with how far and how fast training goes.

    Attributes:
        epoch: The epoch's number.
        step: The step's number in it, from 0.
        num_steps: The epoch's steps.
        samples_per_second: Of all ranks, over the epoch's last 50 steps.
        wait_share: This rank's share of that time spent waiting for data.
    """

    epoch: int
    step: int
    num_steps: int
    samples_per_second: float
    wait_share: float


class Pace:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._marks = deque([(time.perf_counter(), loader.stats.wait_seconds, 0)], _RECENT_STEPS + 1)

    def progress(self, result: StepResult, batch: Batch) -> Progress:
        now = time.perf_counter(), self._loader.stats.wait_seconds, self._marks[-1][2] + result.num_samples
        self._marks.append(now)
        seconds, waited, samples = map(operator.sub, now, self._marks[0])
        return Progress(
            **vars(result),
            epoch=batch.epoch,
            step=batch.step,
            num_steps=len(self._loader),
            samples_per_second=samples / seconds,
            wait_share=waited / seconds,
        )


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[Progress], None]]:
    """Yield a function that draws a bar on stderr, if that is a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda progress: None
        return
    import rich.console
    import rich.progress

    columns = ("{task.description}", rich.progress.BarColumn(None), "{task.fields[figures]}")
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("", total=None, figures="")

        def draw(now: Progress) -> None:
            loss = "no samples" if now.loss is None else f"loss {now.loss:.4g}"
            bar.update(
                task,
                description=f"epoch {now.epoch}, step {now.step + 1}/{now.num_steps}",
                completed=now.step + 1,
                total=now.num_steps,
                figures=f"{loss}, {now.samples_per_second:,.0f} samples/s, {now.wait_share:.0%} waiting",
            )

        yield draw
