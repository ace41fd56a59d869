"""`Jobs`: where the parts of a long job run, and where those that are finished are kept."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Literal

from sampletables.atomic import StrPath
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.pipeline.corpus.corpus import Corpus
from sampletables.pipeline.corpus.emptiness import warn_if_empty
from sampletables.pipeline.corpus.finding import find, reusable, sources_of
from sampletables.pipeline.corpus.index import is_index
from sampletables.pipeline.corpus.merging import Labels, require_labels
from sampletables.pipeline.corpus.origin import origin_of
from sampletables.pipeline.corpus.scanning import Parts
from sampletables.pipeline.decode.verify import Report
from sampletables.pipeline.jobs.files import Files, list_files
from sampletables.pipeline.jobs.indexing import run_index
from sampletables.pipeline.jobs.rewriting import Rewritten, Settings, run_rewrite
from sampletables.pipeline.jobs.running import Runner, Tally
from sampletables.pipeline.jobs.verifying import run_verify
from sampletables.pipeline.settings import require_int
from sampletables.stores.locations import require_local
from sampletables.timeline import Seconds, as_seconds

if TYPE_CHECKING:
    from sampletables.pipeline.jobs.offline.evaluator import OfflineEvaluator
    from sampletables.pipeline.jobs.offline.report import OfflineReport

_LAUNCHERS = (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS"))


class Jobs:
    """Runs each job's parts on `executor`, or in this process, calling `progress(done, total)`.

    A finished part is published in `work_dir`, and skipped from then on unless its files change. With a
    `world_size`, this process runs only the parts of its `rank`; "auto" takes both from torchrun or Slurm.
    A job gives its merged result if all ranks' parts are there, and otherwise None: no rank ever waits.
    """

    def __init__(
        self,
        work_dir: StrPath | None = None,
        *,
        executor: Executor | None = None,
        rank: int | Literal["auto"] = 0,
        world_size: int = 1,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        if rank == "auto":
            rank, world_size = _launched_as()
        require_int("world_size", world_size)
        require_int("rank", rank, 0)
        if rank >= world_size:
            raise ValueError(
                f"rank {rank} is impossible with a world size of {world_size}; ranks count from 0"
            )
        if work_dir is not None:
            require_local(work_dir)
        elif world_size > 1:
            raise ValueError("ranks need a work folder that they all share; give work_dir, or --work-dir")
        folder = None if work_dir is None else os.path.abspath(work_dir)
        self._runner = Runner(folder, executor, int(rank), int(world_size), progress)

    @property
    def tally(self) -> Tally:
        """The last job's `parts`, and how many this process `ran`, `skipped`, and found `missing`."""
        return self._runner.tally

    def index(
        self,
        source: StrPath | Iterable[StrPath],
        *,
        labels: Labels = "folder",
        root: StrPath | None = None,
        previous: Corpus | StrPath | None = None,
        frame_period: float = 0.01,
        limits: Limits = DEFAULT_LIMITS,
    ) -> Corpus | None:
        """The corpus that `Corpus.scan` gives, mapped from a temporary file instead of held in memory."""
        require_labels(labels)
        if isinstance(source, str | os.PathLike) and is_index(source):
            return Corpus.load(source, root=root)
        earlier = previous._catalog if isinstance(previous, Corpus) else previous
        given = reusable(source)
        parts = Parts(find(given, root), earlier, frame_period, limits)
        origin = origin_of(sources_of(given), parts.listing.root, labels, frame_period, limits)
        if (catalog := run_index(self._runner, parts, labels, origin)) is None:
            return None
        warn_if_empty(catalog, given)
        return Corpus(catalog)

    def verify(
        self,
        files: Files,
        *,
        deep: bool = False,
        root: StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> list[Report] | None:
        """A report for each media file of a corpus, or of anything that can be scanned."""
        return run_verify(self._runner, list_files(files, root), deep, limits)

    def rewrite(
        self,
        files: Files,
        folder: StrPath,
        *,
        fragment_seconds: Seconds | None = None,
        interleave_seconds: Seconds | None = None,
        force_co64: bool = False,
        keep: Iterable[int] | None = None,
        drop: Iterable[int] = (),
        overwrite: bool = False,
        root: StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> list[Rewritten] | None:
        """Store each file losslessly under `folder`, at its path from the root. A shard becomes a shard."""
        require_local(folder)
        settings = Settings(
            folder=os.path.abspath(folder),
            fragment_seconds=None if fragment_seconds is None else as_seconds(fragment_seconds),
            interleave_seconds=None if interleave_seconds is None else as_seconds(interleave_seconds),
            force_co64=force_co64,
            keep=None if keep is None else tuple(keep),
            drop=tuple(drop),
            overwrite=overwrite,
            limits=limits,
        )
        return run_rewrite(self._runner, list_files(files, root, settings.folder), settings)

    def evaluate(self, evaluator: "OfflineEvaluator") -> "OfflineReport | None":
        """`evaluator.run()`, in parts. The report covers the run that finished each part."""
        from sampletables.pipeline.jobs.evaluating import run_evaluate

        return run_evaluate(self._runner, evaluator)


def _launched_as() -> tuple[int, int]:
    for names in _LAUNCHERS:
        rank, world_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and world_size.isdecimal():
            return int(rank), int(world_size)
    raise ValueError(
        'the rank is "auto", but the environment has neither RANK and WORLD_SIZE nor SLURM_PROCID and '
        "SLURM_NTASKS; start the job with torchrun or srun, or give the rank and the world size"
    )
