"""`Jobs`: where the parts of a long job run, and where those that are finished are kept."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from sampletables import opening
from sampletables.atomic import OnProgress, StrPath
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.media import Media
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.corpus import Corpus
from sampletables.pipeline.corpus.layouts.tables import Rows, as_rows
from sampletables.pipeline.corpus.scan import DEFAULT_LABELS, Labels
from sampletables.pipeline.corpus.scans import scan_all
from sampletables.pipeline.corpus.selection import Selection
from sampletables.pipeline.corpus.sources import sources_of
from sampletables.pipeline.decode.verify import Report
from sampletables.pipeline.jobs.files import FileList, list_files
from sampletables.pipeline.jobs.index_job import run_index
from sampletables.pipeline.jobs.rewrite_job import RepairSettings, RewriteSettings, Rewritten, run_rewrite
from sampletables.pipeline.jobs.runner import Runner, Tally
from sampletables.pipeline.jobs.verify_job import run_verify
from sampletables.pipeline.loader.ranks import launched_as, require_rank
from sampletables.stores.locations import is_url, require_local
from sampletables.timeline import Seconds, as_seconds

if TYPE_CHECKING:
    from sampletables.pipeline.jobs.offline.evaluator import OfflineEvaluator, OfflineReport
    from sampletables.pipeline.jobs.prepare.estimate import Estimate
    from sampletables.pipeline.jobs.prepare.unpacking import Packed


class Jobs:
    """Runs long jobs in parts: on any executor, over many ranks, and on from where they stopped.

    A job returns its merged result if the parts of all ranks are there, and otherwise None. No rank waits.

    Args:
        work_dir: A local folder in which each finished part is kept. A later run skips it, unless its files
            have changed. Without one, nothing is kept.
        executor: Runs the parts. By default they run in this process, one after another.
        rank: Which share of the parts this process runs, from 0. "auto" takes the rank and the world size
            from torchrun or Slurm.
        world_size: How many processes share the job, and its `work_dir`.
        progress: Called with (done, total) as this process's parts are finished.

    Raises:
        ValueError: The rank is impossible or cannot be found, or several ranks have no `work_dir`.
    """

    def __init__(
        self,
        work_dir: StrPath | None = None,
        *,
        executor: Executor | None = None,
        rank: int | Literal["auto"] = 0,
        world_size: int = 1,
        progress: OnProgress | None = None,
    ) -> None:
        if rank == "auto":
            rank, world_size = launched_as()
        require_rank(rank, world_size)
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
        source: "StrPath | Iterable[StrPath] | pa.Table | Iterable[Mapping[str, Any]]",
        *,
        labels: Labels = DEFAULT_LABELS,
        root: StrPath | None = None,
        previous: Corpus | StrPath | None = None,
        frame_period: float = 0.01,
        limits: Limits = DEFAULT_LIMITS,
        formats: str | Iterable[str] | None = None,
        path: str | None = None,
    ) -> Corpus | None:
        """Scan a corpus, merging its parts through a file so that its table is never held in memory.

        Args:
            source: What `Corpus.scan` takes, apart from edits that are not written.
            labels: As for `Corpus.scan`.
            root: Where relative paths start.
            previous: An earlier corpus or its index. Files that have not changed since are not read again.
            frame_period: The seconds between the frames of `.npy` features.
            limits: What a file may ask of the reader.
            formats: As for `Corpus.scan`.
            path: As for `Corpus.scan`.

        Returns:
            The corpus that `Corpus.scan` gives, or None while parts of other ranks are missing.
        """
        earlier = previous._catalog if isinstance(previous, Corpus) else previous
        run = partial(run_index, self._runner)
        catalog = scan_all(run, source, root, labels, earlier, frame_period, limits, formats, path)
        return None if catalog is None else Corpus(catalog)

    def verify(
        self,
        files: FileList,
        *,
        deep: bool = False,
        root: StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
        formats: str | Iterable[str] | None = None,
    ) -> list[Report] | None:
        """Check many media files, those in tar shards too.

        Args:
            files: A corpus, an index, or the paths of anything that can be scanned.
            deep: Whether to decode them as well.
            root: Where relative paths start.
            limits: What a file may ask of the reader.
            formats: Check only the files that have the suffixes of these formats, or these suffixes.

        Returns:
            A report for each file, with `file`, `ok` and `findings`, or None while parts of other ranks are
            missing.

        Raises:
            UnsupportedError: There is no file to check.
        """
        selection = Selection.of(formats)
        return run_verify(self._runner, list_files(files, root, selection=selection), deep, limits, selection)

    def rewrite(
        self,
        files: FileList,
        folder: StrPath,
        *,
        fragment_seconds: Seconds | None = None,
        interleave_seconds: Seconds | None = None,
        force_co64: bool = False,
        keep: Iterable[int] | None = None,
        drop: Iterable[int] = (),
        rotate: int = 0,
        drop_location: bool = False,
        overwrite: bool = False,
        root: StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> list[Rewritten] | None:
        """Store many files again without re-encoding. A shard becomes a shard, with the same label files.

        The options for layout and tracks are those of `mp4.write` and `mp4.select_tracks`. They do not apply
        to WAV files. A file of any other format becomes an MP4 file, and gets that suffix.

        Args:
            files: A corpus, an index, or the paths of anything that can be scanned.
            folder: The local folder that gets each file, at its path from the root.
            fragment_seconds: Write fragments of about this length.
            interleave_seconds: Interleave the tracks in chunks of this length.
            force_co64: Write 64-bit chunk offsets even where 32 bits would do.
            keep: The ids of the only tracks to keep.
            drop: The ids of tracks to leave out.
            rotate: The degrees by which to turn each video clockwise, as `mp4.rotate` does.
            drop_location: Whether to remove GPS from the metadata, as `mp4.drop_location` does.
            overwrite: Whether to replace an output that exists.
            root: Where relative paths start.
            limits: What a file may ask of the reader.

        Returns:
            For each file its `file`, `output`, `status` and `reason`, or None while parts of other ranks are
            missing. The status is "written", "failed" for a bad input, or "kept" if the output was there.

        Raises:
            UnsupportedError: There is no file to rewrite.
            ValueError: The options contradict each other, or an output would replace an input or another.
        """
        require_local(folder)
        settings = RewriteSettings(
            folder=os.path.abspath(folder),
            fragment_seconds=None if fragment_seconds is None else as_seconds(fragment_seconds),
            interleave_seconds=None if interleave_seconds is None else as_seconds(interleave_seconds),
            force_co64=force_co64,
            keep=None if keep is None else tuple(keep),
            drop=tuple(drop),
            overwrite=overwrite,
            limits=limits,
            rotate=rotate,
            drop_location=drop_location,
        )
        return run_rewrite(self._runner, list_files(files, root, settings.folder), settings)

    def repair(
        self,
        files: FileList,
        folder: StrPath,
        *,
        like: StrPath | None = None,
        overwrite: bool = False,
        root: StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> list[Rewritten] | None:
        """Mend many MP4 and WAV files. One with nothing to mend is rewritten, so the folder has them all.

        Args:
            files: The paths of anything that can be scanned. Files of other formats are passed over.
            folder: The local folder that gets each file, at its path from the root.
            like: A healthy file of the same device, by which `recover` rebuilds those that have no `moov`.
            overwrite: Whether to replace an output that exists.
            root: Where relative paths start.
            limits: What a file may ask of the reader.

        Returns:
            The same as `rewrite`. A file's `reason` says what was mended, and what could not be.

        Raises:
            UnsupportedError: There is no file to mend.
            MediaError: `like` does not open.
            ValueError: An output would replace an input or another.
        """
        require_local(folder)
        if like is not None:
            opening.open(like, limits=limits)  # Its fault would otherwise be reported for every file.
            like = like if is_url(os.fspath(like)) else os.path.abspath(like)
        settings = RepairSettings(
            folder=os.path.abspath(folder),
            like=None if like is None else os.fspath(like),
            overwrite=overwrite,
            limits=limits,
        )
        groups = list_files(files, root, settings.folder, Selection.of(["mp4", "wav"]))
        return run_rewrite(self._runner, groups, settings)

    def prepare(
        self,
        source: Corpus | StrPath | Iterable[StrPath],
        folder: StrPath,
        *,
        short_side: int | None = None,
        fps: Seconds | None = None,
        sample_rate: int | None = None,
        channels: int | None = None,
        recipe: str | None = None,
        shard_size: int | str | None = None,
        overwrite: bool = False,
        root: StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> Corpus | None:
        """Write a corpus again so that clips are cheap to seek and decode. The source is only read.

        Files that an earlier call finished are skipped, with or without a `work_dir`, unless they or the
        settings have changed.

        Args:
            source: A corpus, what `Corpus.scan` takes, or Parquet files with the media's bytes inside.
            folder: The local folder that gets each file, at its path from the root, and `index.arrow`.
            short_side: Shrink larger video to this height, or to this width if that is the shorter side.
            fps: Give video this constant rate. By default every frame keeps its number and its time.
            sample_rate: Convert sound to FLAC at this rate. By default it is copied.
            channels: Convert sound to FLAC with this many channels.
            recipe: The name of a trade-off of size against speed, as `sampletables prepare --help` lists.
            shard_size: Pack the files into tar shards of at most this many bytes, or a size such as "1GB".
            overwrite: Whether to replace files in a folder that was not prepared into before.
            root: Where relative paths start.
            limits: What a file may ask of the reader.

        Returns:
            The prepared corpus, with the same items and columns, or None while parts of other ranks are
            missing. A file that cannot be prepared is set aside in its `rejected`.

        Raises:
            FileExistsError: The folder has another file under an output's name, and `overwrite` is false.
            ValueError: A setting is impossible, two files would get one name, or the folder and the source
                lie in one another.
        """
        from sampletables.pipeline.jobs.prepare.job import prepare_packed, run_prepare
        from sampletables.pipeline.jobs.prepare.settings import bytes_of, settings_of

        settings = settings_of(short_side, fps, sample_rate, channels, recipe, limits)
        shard_bytes = None if shard_size is None else bytes_of(shard_size)
        found, options = (
            self._to_prepare(source, folder, root, limits),
            (os.fspath(folder), shard_bytes, overwrite),
        )
        if isinstance(found, Catalog):
            prepared = run_prepare(self._runner, found, settings, *options)
        else:
            prepared = prepare_packed(self._runner, found, settings, *options)
        return None if prepared is None else Corpus(prepared)

    def estimate_prepare(
        self,
        source: Corpus | StrPath | Iterable[StrPath],
        folder: StrPath,
        *,
        short_side: int | None = None,
        fps: Seconds | None = None,
        sample_rate: int | None = None,
        channels: int | None = None,
        recipe: str | None = None,
        root: StrPath | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> "Estimate":
        """Try `prepare` on stretches of a few files, in this process. Nothing is written in `folder`.

        Args:
            source: As for `prepare`.
            folder: As for `prepare`.
            short_side: As for `prepare`.
            fps: As for `prepare`.
            sample_rate: As for `prepare`.
            channels: As for `prepare`.
            recipe: As for `prepare`.
            root: Where relative paths start.
            limits: What a file may ask of the reader.

        Returns:
            The size, time, quality and speed-up to expect.

        Raises:
            ValueError: As for `prepare`.
        """
        from sampletables.pipeline.jobs.prepare.estimate import estimate, estimate_packed
        from sampletables.pipeline.jobs.prepare.settings import settings_of

        settings = settings_of(short_side, fps, sample_rate, channels, recipe, limits)
        if isinstance(found := self._to_prepare(source, folder, root, limits), Catalog):
            return estimate(found, settings, os.fspath(folder))
        return estimate_packed(found, settings, os.fspath(folder))

    def _to_prepare(
        self,
        source: Corpus | StrPath | Iterable[StrPath],
        folder: StrPath,
        root: StrPath | None,
        limits: Limits,
    ) -> "Catalog | list[Packed]":
        """No rank waits for another, so each scans the whole source."""
        from sampletables.pipeline.jobs.prepare.originals import require_unscanned
        from sampletables.pipeline.jobs.prepare.unpacking import packed_among

        require_local(folder)
        if isinstance(source, Corpus):
            return source._catalog
        if not isinstance(given := as_rows(source), Rows):
            sources = [each for each in sources_of(given) if not isinstance(each, Media)]
            require_unscanned(sources, os.fspath(folder))
            if packed := packed_among(sources, root):
                return packed
        return Corpus.scan(given, root=root, executor=self._runner.executor, limits=limits)._catalog

    def evaluate(self, evaluator: "OfflineEvaluator") -> "OfflineReport | None":
        """Run an offline evaluation, in at most 256 parts.

        Args:
            evaluator: It must pickle if the executor runs other processes.

        Returns:
            The sum of the reports of the runs that finished each part, or None while parts of other ranks are
            missing.
        """
        from sampletables.pipeline.jobs.evaluate_job import run_evaluate

        return run_evaluate(self._runner, evaluator)
