"""One step on its way to being a batch: its jobs, their failures, and the batch at the end."""

import threading
import time
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from sampletables.errors import MediaError, raise_if_outage
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.loader.backend import Backend
from sampletables.pipeline.loader.batch import Batch
from sampletables.pipeline.loader.workers import Job
from sampletables.pipeline.plan.step import Step
from sampletables.pipeline.streams.audio_stream import AudioStream
from sampletables.pipeline.streams.binding import BoundStream
from sampletables.pipeline.streams.label import LabelStream
from sampletables.pipeline.streams.stats import Meter
from sampletables.pipeline.streams.work import Rows, Work


class Assembly:
    """`whole` is the global step, of which `work` is this rank's share."""

    def __init__(
        self,
        number: int,
        whole: Step,
        work: Work,
        catalog: Catalog,
        streams: dict[str, BoundStream],
        backend: Backend,
    ) -> None:
        self.work = work
        #: Why each row that could not be read failed.
        self.failures: dict[int, Exception] = {}
        self._number, self._whole, self._catalog, self._streams = number, whole, catalog, streams
        self._columns = {name: backend.column(stream, work) for name, stream in streams.items()}
        self._failed = np.zeros(len(work.step.ids), bool)
        self._error: BaseException | None = None
        self._lock, self._done = threading.Lock(), threading.Event()
        self._jobs_left = 0
        #: How long a row took, in the job that ended last.
        self.row_seconds = 0.0

    def jobs(
        self, groups: list[tuple[Hashable | None, list[int]]], stopping: Callable[[], bool]
    ) -> list[Job]:
        """A job for each (key, rows). Even a step with no rows has one, which finishes its columns."""
        groups = groups or [(None, [])]
        self._jobs_left = len(groups)
        return [Job(key, partial(self._run, rows, stopping)) for key, rows in groups]

    def wait(self) -> None:
        """Raises what went wrong, other than a row that could not be read."""
        self._done.wait()
        if self._error is not None:
            raise self._error

    def _run(self, rows: list[int], stopping: Callable[[], bool]) -> None:
        meter, started = Meter(), time.perf_counter()
        try:
            self._fill(rows, meter, stopping)
        except BaseException as error:
            self._error = self._error or error
        with self._lock:
            self._jobs_left -= 1
            last = not self._jobs_left
        try:
            if last and self._error is None and not stopping():
                self._finish(meter)
        except BaseException as error:
            self._error = error
        seconds = time.perf_counter() - started
        self.work.stats.add_job(meter, seconds)
        self.row_seconds = seconds / max(len(rows), 1)
        if last:
            self._done.set()

    def _fill(self, rows: list[int], meter: Meter, stopping: Callable[[], bool]) -> None:
        fills = [column.fill for column in self._columns.values() if column.by_row]
        for row in rows if fills else ():
            if self._error is not None or stopping():
                return
            try:
                for fill in fills:
                    fill(row, meter)
            except Exception as error:
                error.add_note(f"while loading {self._catalog.describe(int(self.work.step.ids[row]))}")
                raise_if_outage(error)
                if not isinstance(error, MediaError | OSError):
                    raise
                if isinstance(error, OSError) and error.errno and not error.filename:
                    error.filename = self.work.rows(self._catalog).files[row].path
                self.failures[row], self._failed[row] = error, True

    def _finish(self, meter: Meter) -> None:
        started = time.perf_counter()
        for column in self._columns.values():
            column.finish(self._failed)
        meter.transform_seconds += time.perf_counter() - started

    def batch(self, *, alone: bool) -> Batch:
        """`alone` says that there is no other rank, so that the global counts are the local ones."""
        work, step, columns = self.work, self.work.step, self._columns
        keys = work.rows(self._catalog).values("key")
        samples = np.where(self._failed, 0, 1 if step.counts is None else step.counts)
        batch = Batch(
            epoch=work.epoch,
            step=self._number,
            ids=step.ids,
            item_keys=[key if item >= 0 else "" for key, item in zip(keys, step.ids.tolist(), strict=True)],
            failed=self._failed,
            lengths={name: column.lengths for name, column in columns.items()},
            time_axes={name: column.time_axis for name, column in columns.items()},
            timestamps={name: c.timestamps for name, c in columns.items() if c.timestamps is not None},
            sample_rates={
                name: stream.rates(work.rows(stream.catalog))
                for name, stream in self._streams.items()
                if isinstance(stream, AudioStream)
            },
            row_samples=samples,
            global_num_samples=int(samples.sum()) if alone else self._whole.num_samples,
            global_counts={},
            positions=step.starts,
            begin=None if step.ends is None else (step.starts == 0) & (step.ids >= 0),
            end=step.ends,
        )
        batch.global_counts = batch.counts if alone else self._planned_counts()
        batch.update({name: column.deliver() for name, column in columns.items()})
        return batch

    def _planned_counts(self) -> dict[str, int]:
        whole, counts = self._whole, {}
        for name, stream in self._streams.items():
            if isinstance(stream, LabelStream):
                counts[name] = int((whole.ids >= 0).sum())
            elif whole.counts is not None:
                counts[name] = whole.num_samples
            elif stream.exact and not stream.chain.opaque:
                counts[name] = int(stream.lengths(Rows(stream.catalog, whole.ids)).sum())
        return counts
