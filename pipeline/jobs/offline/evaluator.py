"""`OfflineEvaluator`: a model's outputs for every frame of a corpus, as one file per item and output."""

import errno
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sampletables.atomic import StrPath
from sampletables.errors import printable
from sampletables.limits import DEFAULT_LIMITS, Limits
from sampletables.pipeline.corpus.corpus import Corpus
from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.jobs.offline.chunks import Chunk, cut_chunks
from sampletables.pipeline.jobs.offline.names import Names, escape
from sampletables.pipeline.jobs.offline.reading import Reader
from sampletables.pipeline.jobs.offline.report import OfflineReport
from sampletables.pipeline.jobs.offline.writing import ItemFiles, WriteError
from sampletables.pipeline.settings import require_choice, require_int, require_positive
from sampletables.pipeline.streams.binding import Stream
from sampletables.pipeline.streams.chain import Array

_log = logging.getLogger("sampletables")
# Waiting cures none of these.
_LASTING = {errno.EACCES, errno.EEXIST, errno.EFBIG, errno.EINVAL, errno.EISDIR, errno.ENAMETOOLONG}
_LASTING |= {errno.ENOTDIR, errno.EPERM, errno.EROFS}
_FIRST_WAIT_SECONDS = 0.1


class OfflineEvaluator:
    """Writes `folder/<output>/<key>.npy` or `.htk` for each item. Making one only checks the settings.

    `model` takes a dict of numpy arrays, one for each of `inputs`, with up to `chunk_frames` frames on the
    first axis. It returns a dict with an array for each of `outputs`, or that array if there is one output.
    `context=(left, right)` adds that many frames around each item and chunk, for a model that looks at
    neighbouring frames. It pickles if the model and the transforms do.
    """

    def __init__(
        self,
        model: Callable[[dict[str, Array]], Any],
        corpus: Corpus,
        inputs: Mapping[str, Stream],
        outputs: Mapping[str, Literal["npy", "htk"]],
        folder: StrPath,
        *,
        chunk_frames: int = 4096,
        context: tuple[int, int] = (0, 0),
        period_seconds: float | None = None,
        keep_non_finite: bool = False,
        retries: int = 5,
        workers: int = 2,
        max_failures: int = 0,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        _check_settings(corpus, outputs, context)
        require_int("chunk_frames", chunk_frames)
        require_int("retries", retries, 0)
        if period_seconds is not None:
            require_positive("period_seconds", period_seconds)
        self.corpus, self.folder = corpus, Path(os.path.realpath(folder))
        self._model, self._outputs, self._names = model, dict(outputs), Names(corpus._catalog)
        self._chunk_frames, self._context, self._period_seconds = chunk_frames, context, period_seconds
        self._keep_non_finite, self._retries = keep_non_finite, retries
        options: dict[str, Any] = {"workers": workers, "max_failures": max_failures, "limits": limits}
        self._make_reader = partial(Reader, corpus, dict(inputs), chunk_frames, **options)
        reader = self._make_reader()
        if period_seconds is None and "htk" in outputs.values():
            items = np.flatnonzero(reader.frames)
            for item in items[np.isnan(reader.periods(items))][:1].tolist():
                raise ValueError(
                    f"HTK files state a frame period, and {corpus._catalog.describe(item)} has no even one; "
                    "pass Video(rate=...) or period_seconds="
                )

    def path(self, key: str, output: str) -> Path:
        """The file for one output of the item with this key."""
        return self.folder / escape(output) / f"{self._names.of(key)}.{self._outputs[output]}"

    def run(
        self, items: Sequence[int] | None = None, *, progress: Callable[[int, int], None] | None = None
    ) -> OfflineReport:
        """Write the files that the corpus or the ids `items` lack, calling `progress(done, total)`."""
        ids = np.arange(len(self.corpus)) if items is None else np.unique(np.asarray(items, np.int64))
        if len(ids) and not 0 <= ids[0] <= ids[-1] < len(self.corpus):
            raise IndexError(f"items {ids[0]} to {ids[-1]} reach outside a corpus of {len(self.corpus)}")
        reader = self._make_reader()
        lacking = ids[np.fromiter((bool(self._missing(item)) for item in ids), bool)]
        report = OfflineReport(skipped=len(ids) - len(lacking))
        report.failed = {self._key(item): "it has no frames" for item in lacking[reader.frames[lacking] == 0]}
        for item in self._write_with_retries(reader, lacking[reader.frames[lacking] > 0], report):
            if progress:
                progress(int(ids.searchsorted(item)) + 1, len(ids))
        report.failed |= {failure.key: failure.reason for failure in reader.loader.stats.failures}
        return report

    def _key(self, item: int) -> str:
        key: str = self.corpus._catalog.table["key"][int(item)].as_py()
        return key

    def _missing(self, item: int) -> dict[str, Path]:
        paths = {name: self.path(self._key(item), name) for name in self._outputs}
        return {name: path for name, path in paths.items() if not os.path.isfile(path)}

    def _write_with_retries(self, reader: Reader, items: Ints, report: OfflineReport) -> Iterator[int]:
        """After a failed write or sync nothing in the file can be trusted, so its item starts again."""
        tries: Counter[int] = Counter()
        while len(items):
            try:
                yield from self._write(reader, items, report)
                return
            except WriteError as failure:
                item, error = failure.item, failure.error
            if error.errno in _LASTING or tries[item] == self._retries:
                error.add_note("the files written so far are whole; a rerun goes on from here")
                raise error
            _log.warning("writing %r again after: %s", self._key(item), printable(error))
            time.sleep(_FIRST_WAIT_SECONDS * 2 ** tries[item])
            tries[item] += 1
            items = items[items >= item]

    def _write(self, reader: Reader, items: Ints, report: OfflineReport) -> Iterator[int]:
        """Yields each item when it is finished."""
        periods, files, forms = reader.periods(items), None, dict[str, str]()
        try:
            with closing(reader.pieces(items)) as pieces:
                for chunk in cut_chunks(pieces, self._chunk_frames, *self._context):
                    outputs = self._call_model(chunk, forms)
                    for item, span in chunk.spans():
                        if files is None or files.item != item:
                            if files:
                                files.close()
                            period = self._period_seconds or float(periods[items.searchsorted(item)])
                            files = ItemFiles(item, self._missing(item), int(reader.frames[item]), period)
                        files.append({name: values[span] for name, values in outputs.items()})
                        if files.complete:
                            self._finish(files, report)
                            yield item
        finally:
            if files:
                files.close()

    def _finish(self, files: ItemFiles, report: OfflineReport) -> None:
        if files.non_finite:
            report.non_finite[key := self._key(files.item)] = files.non_finite
            for name, frame in files.non_finite.items():
                _log.warning("%r: the output %r is NaN or infinite, first at frame %d", key, name, frame)
        if self._keep_non_finite or not files.non_finite:
            files.publish()
            report.written += 1
            report.frames += files.written

    def _call_model(self, chunk: Chunk, forms: dict[str, str]) -> dict[str, Array]:
        """Each output, without its context. `forms` remembers their types, which must not change."""
        try:
            result = self._model(chunk.arrays)
        except Exception as error:
            first, *rest = (self._key(item) for item, _ in chunk.spans())
            error.add_note(f"while evaluating {first!r}" + (f" to {rest[-1]!r}" if rest else ""))
            raise
        if not isinstance(result, Mapping) and len(self._outputs) == 1:
            result = dict.fromkeys(self._outputs, result)
        if not isinstance(result, Mapping) or not all(name in result for name in self._outputs):
            found = list(result) if isinstance(result, Mapping) else f"a {type(result).__name__}"
            raise ValueError(f"the model returned {found}; return a dict with {list(self._outputs)}")
        outputs, count, (left, right) = {}, len(chunk.owners), self._context
        for name in self._outputs:
            values = np.asarray(result[name])
            if values.dtype.kind not in "biuf" or values.shape[:1] not in [(count,), (left + count + right,)]:
                raise ValueError(
                    f"the output {name!r} is {values.dtype} of shape {values.shape} for "
                    f"{left + count + right} frames; return real numbers, with the frames on the first axis"
                )
            form = f"{values.dtype} of shape {values.shape[1:]}"
            if forms.setdefault(name, form) != form:
                raise ValueError(f"a frame of the output {name!r} was {forms[name]}, and is now {form}")
            outputs[name] = values if len(values) == count else values[left : left + count]
        return outputs


def _check_settings(corpus: Corpus, outputs: Mapping[str, str], context: tuple[int, int]) -> None:
    if not isinstance(corpus, Corpus) or not len(corpus):
        raise ValueError(f"{corpus!r} is no corpus with items; make one with Corpus.scan(...)")
    if not isinstance(outputs, Mapping) or not outputs:
        raise ValueError(
            f'outputs={outputs!r} is impossible; map names to formats, as in {{"scores": "npy"}}'
        )
    if len({name.casefold() for name in outputs}) < len(outputs):
        raise ValueError(
            f"the outputs {list(outputs)} would share a folder where case is ignored; rename one"
        )
    for name, kind in outputs.items():
        require_choice(f"outputs[{name!r}]", kind, ("npy", "htk"))
    if np.shape(context) != (2,):
        raise ValueError(f"context={context!r} is impossible; give frames as (left, right)")
    for frames in context:
        require_int("context", frames, 0)
