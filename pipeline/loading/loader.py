"""`Loader`: a corpus, its streams and a plan, as an iterable of batches with a position that can be saved."""

import logging
import operator
import os
import time
import weakref
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import Any, Literal, Self

from sampletables.errors import printable
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.pipeline.corpus.corpus import Corpus
from sampletables.pipeline.features.label_map import LabelMap
from sampletables.pipeline.loading import state as states
from sampletables.pipeline.loading.assembly import Assembly
from sampletables.pipeline.loading.backend import CpuBackend, choose_backend
from sampletables.pipeline.loading.batch import Batch
from sampletables.pipeline.loading.items import PlannedItems
from sampletables.pipeline.loading.prefetch import Prefetcher, Setup
from sampletables.pipeline.loading.ranks import resolve_rank, torch_worker
from sampletables.pipeline.plan.packing import (
    Blocks,
    ByCount,
    ByDuration,
    Frames,
    Packing,
    Truncated,
    resolve_shuffle,
)
from sampletables.pipeline.plan.plan import Plan
from sampletables.pipeline.plan.step import Epoch
from sampletables.pipeline.settings import require_int
from sampletables.pipeline.streams.binding import Stream, bind
from sampletables.pipeline.streams.bound import TimedStream
from sampletables.pipeline.streams.caches import Files, Sequences
from sampletables.pipeline.streams.stats import Failure, Stats

_log = logging.getLogger("sampletables")
_DEFAULT_BATCHING = ByCount(32)


class Loader:
    """Each `for batch in loader` runs one epoch, and finishing it moves on to the next.

    `batching` sizes the global step, whose rows are dealt to `world_size` ranks; both `rank` and
    `world_size` default to torchrun's environment. `max_steps` caps an epoch. `workers` threads read at most
    `prefetch_bytes` ahead. Up to `max_failures` items that cannot be read are masked instead of raising.
    """

    def __init__(
        self,
        corpus: Corpus,
        streams: Mapping[str, Stream],
        batching: Packing = _DEFAULT_BATCHING,
        *,
        shuffle: bool | Literal["none", "full", "blocks"] | Blocks | None = True,
        seed: int = 0,
        max_steps: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        workers: int = 2,
        prefetch_bytes: int = 512 << 20,
        max_failures: int = 0,
        device: str = "cpu",
        decoder: Literal["auto", "cpu", "nvdec"] = "auto",
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        _check_inputs(corpus, batching)
        for name, value in {
            "workers": workers,
            "prefetch_bytes": prefetch_bytes,
            "max_failures": max_failures,
        }.items():
            require_int(name, value, 0)
        require_int("seed", seed, -(2**63))
        if max_steps is not None:
            require_int("max_steps", max_steps)
        catalog = corpus._catalog
        self.corpus, self.batching, self.seed, self.device = corpus, batching, int(seed), str(device)
        self.rank, self.world_size = resolve_rank(rank, world_size)
        self._max_steps, self._max_failures = max_steps, max_failures
        self._workers, self._prefetch_bytes, self._decoder = workers, prefetch_bytes, decoder
        self._shuffle = resolve_shuffle(shuffle, is_split=catalog.is_split)
        # One that is made in a DataLoader's worker, with a rank, has been given its share already.
        self._shares_with_torch_workers = rank is None or torch_worker() is None

        in_pieces, by_duration = isinstance(batching, Frames | Truncated), isinstance(batching, ByDuration)
        bound = bind(streams, catalog, in_pieces=in_pieces, by_duration=by_duration, limits=limits)
        self.streams = dict(streams)
        timed = [stream for stream in bound.values() if isinstance(stream, TimedStream)]
        self._plan = Plan(
            PlannedItems(catalog, timed, type(batching).__name__), batching, self._shuffle, self.seed
        )
        cpu = CpuBackend(batching, self._plan.frames_in_play())
        self._setup = Setup(
            catalog=catalog,
            streams=bound,
            packing=batching,
            backend=choose_backend(cpu, bound, self.device, decoder, self.rank),
            seed=self.seed,
            rank=self.rank,
            world_size=self.world_size,
            limits=limits,
        )

        self._epoch = self._step = 0
        self._resuming = False
        self._planned: tuple[int, Epoch] | None = None
        self._caches: tuple[tuple[int, int], Files, Sequences] | None = None
        self._iterator: weakref.ref[Generator[Batch, None, None]] | None = None
        self._failed_ids: set[int] = set()

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def step(self) -> int:
        """How many of this epoch's batches have been delivered."""
        return self._step

    @property
    def stats(self) -> Stats:
        return self._setup.stats

    @property
    def label_maps(self) -> dict[str, LabelMap]:
        """The classes of each stream that has any."""
        found = {name: getattr(stream, "classes", None) for name, stream in self._setup.streams.items()}
        return {name: classes.map for name, classes in found.items() if classes}

    def __len__(self) -> int:
        """The steps of the whole current epoch, which are as many on every rank."""
        return self._length(self._epoch)

    def __iter__(self) -> Iterator[Batch]:
        """The epoch from its start, or from where a state just loaded left it."""
        self.close()
        self._step, self._resuming = self._step if self._resuming else 0, False
        iterator = self._run_epoch()
        self._iterator = weakref.ref(iterator)
        return self._unless_replaced(iterator)

    def __getitem__(self, step: int) -> Batch:
        """Any step of the current epoch, read in this thread. The loader's position stays where it is."""
        if not -len(self) <= operator.index(step) < len(self):
            raise IndexError(f"step {step} is outside an epoch of {len(self)}")
        [batch] = self._batches(range(step % len(self), step % len(self) + 1), workers=0)
        return batch

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of `epoch`, unless a state that was just loaded is inside that epoch."""
        require_int("epoch", epoch, 0)
        self.close()
        if not (self._resuming and epoch == self._epoch):
            self._epoch, self._step, self._resuming = int(epoch), 0, False

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """The position after the last batch delivered, or after a given one, as plain JSON."""
        epoch, step = (self._epoch, self._step) if after is None else (after.epoch, after.step + 1)
        return {**self._identity, "epoch": epoch, "step": step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a state saved under any rank, world size, workers and device."""
        epoch, step = states.position_in(state, self._identity)
        if step > self._length(epoch):
            raise ValueError(
                f"the loader state is at step {step}, but its epoch has only {self._length(epoch)}"
            )
        self.close()
        self._epoch, self._step, self._resuming = epoch, step, True

    def close(self) -> None:
        """Stop the workers of an iterator that is still held. Leaving a `for` loop does so by itself."""
        if self._iterator and (iterator := self._iterator()):
            iterator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        names = ("shuffle", "max_steps", "workers", "prefetch_bytes", "max_failures", "decoder")
        options = {name: getattr(self, f"_{name}") for name in names}
        options |= {name: getattr(self, name) for name in ("seed", "rank", "world_size", "device")}
        rebuild = partial(type(self), limits=self._setup.limits, **options)
        kept = ("_epoch", "_step", "_resuming", "_shares_with_torch_workers")
        return (
            rebuild,
            (self.corpus, self.streams, self.batching),
            {name: getattr(self, name) for name in kept},
        )

    @cached_property
    def _identity(self) -> dict[str, Any]:
        settings = {"streams": self.streams, "batching": self.batching, "shuffle": self._shuffle}
        return states.identity(self.corpus.fingerprint, {**settings, "max_steps": self._max_steps}, self.seed)

    def _plan_of(self, epoch: int) -> Epoch:
        if self._planned is None or self._planned[0] != epoch:
            self._planned = None  # Let go of one before building the next: a large corpus has large plans.
            self._planned = epoch, self._plan.epoch(epoch)
        return self._planned[1]

    def _length(self, epoch: int) -> int:
        steps = len(self._plan_of(epoch))
        return min(steps, self._max_steps or steps)

    def _unless_replaced(self, iterator: Generator[Batch, None, None]) -> Iterator[Batch]:
        yield from iterator
        if self._iterator and self._iterator() is not iterator:
            raise RuntimeError(
                "another loop over this loader began inside this one, and a loader has one position; "
                "look at a batch with loader[step], or make a second Loader"
            )

    def _run_epoch(self) -> Generator[Batch, None, None]:
        worker, count = (torch_worker() if self._shares_with_torch_workers else None) or (0, 1)
        with closing(self._batches(range(self._step + worker, len(self), count), self._workers)) as batches:
            for batch in batches:
                self._step = batch.step + 1
                yield batch
        self._epoch, self._step = self._epoch + 1, 0

    def _batches(self, numbers: range, workers: int) -> Generator[Batch, None, None]:
        started, plan = time.perf_counter(), self._plan_of(self._epoch)
        prefetcher = Prefetcher(
            self._setup, self._epoch, plan, numbers, self._current_caches(), workers, self._prefetch_bytes
        )
        with closing(prefetcher):
            for assembly in prefetcher:
                self._admit_failures(assembly)
                batch = assembly.batch(alone=self.world_size == 1)
                prefetcher.seen_bytes = sum(getattr(value, "nbytes", 0) for value in batch.values())
                self._count(batch, time.perf_counter() - started)
                yield batch
                started = time.perf_counter()

    def _current_caches(self) -> tuple[Files, Sequences]:
        """Transformed sequences last for their epoch. Nothing with a lock in it is used across a fork."""
        owner, old = (os.getpid(), self._epoch), self._caches
        if old is None or old[0] != owner:
            files = old[1] if old and old[0][0] == owner[0] else Files(self._setup.limits)
            old = self._caches = owner, files, Sequences()
        return old[1:]

    def _admit_failures(self, assembly: Assembly) -> None:
        """An item counts once, however many steps and epochs it fails in."""
        for row, error in sorted(assembly.failures.items()):
            item = int(assembly.work.step.ids[row])
            if item in self._failed_ids:
                continue
            if len(self._failed_ids) >= self._max_failures:
                error.add_note(
                    f"this is one more than max_failures={self._max_failures}, which masks failed items"
                )
                raise error
            self._failed_ids.add(item)
            self.stats.failures.append(Failure(item, self.corpus[item]["key"], str(error)))
            _log.warning("masked item %d: %s", item, printable(error))

    def _count(self, batch: Batch, waited_seconds: float) -> None:
        stats = self.stats
        stats.batches += 1
        stats.samples += batch.num_samples
        stats.wait_seconds += waited_seconds
        for name, axis in batch.time_axes.items():
            if axis is not None:
                real = int(batch.lengths[name].sum())
                stats.real_steps += real
                stats.padded_steps += len(batch.ids) * batch[name].shape[axis] - real
                break


def _check_inputs(corpus: Corpus, batching: Packing) -> None:
    if not isinstance(corpus, Corpus):
        raise TypeError(f"a Loader needs a Corpus, not {corpus!r}; make one with Corpus.scan(...)")
    if not isinstance(batching, Packing):
        raise TypeError(f"batching={batching!r} is unknown; use ByCount, ByDuration, Frames or Truncated")
    if not len(corpus):
        why = "".join(f"; {path} was set aside: {reason}" for path, reason in corpus.rejected[:1])
        raise ValueError(f"{corpus.root}: the corpus has no items to load{why}")
