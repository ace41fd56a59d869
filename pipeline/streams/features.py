"""`Features`: frames that were computed earlier and stored as `.npy` or HTK files."""

import time
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.columns import Numbers
from sampletables.pipeline.corpus.cuts import round_half_up
from sampletables.pipeline.corpus.feature_files import read_feature_frames
from sampletables.pipeline.corpus.stamp import changed
from sampletables.pipeline.hashing import Ints
from sampletables.pipeline.settings import require_choice
from sampletables.pipeline.streams.bound import Labelled, Missing, require_track
from sampletables.pipeline.streams.chain import Array, Chain, Transforms, as_tuple
from sampletables.pipeline.streams.stats import Meter
from sampletables.pipeline.streams.work import Work
from sampletables.stores.resolve import file_over


@dataclass(frozen=True)
class Features:
    """Stored features as float32 (B, T, size).

    They come from the files joined as `source`; by default from those joined as "features", or else from the
    items' own files.
    """

    source: str | None = None
    _: KW_ONLY
    transforms: Transforms = ()
    missing: Missing = "error"

    def __post_init__(self) -> None:
        object.__setattr__(self, "transforms", as_tuple(self.transforms))
        require_choice("Features missing", self.missing, ("error", "empty"))


class FeatureStream(Labelled[range]):
    """A cut is a range of the file's frames."""

    def __init__(self, name: str, features: Features, catalog: Catalog) -> None:
        require_track(name, catalog, "feature_size", "stored features (join them)", features.missing)
        sizes, chain = catalog.columns.spread("feature_size"), Chain(name, features.transforms)
        if sizes.low != sizes.high and not chain.opaque:  # A user's function may even them out.
            raise ValueError(
                f"stream {name!r}: a batch needs one feature size, but the files have {sizes.low} to "
                f"{sizes.high} values a frame; filter the corpus by feature_size"
            )
        empty = np.empty((0, int(sizes.high) or 1), np.float32)
        super().__init__(name, catalog, chain, empty)

    def raw_lengths(self, rows: Numbers) -> Ints:
        return rows["num_features"]

    def cut(self, work: Work, row: int) -> range:
        rows = work.rows(self.catalog)
        first = int(rows["first_feature"][row])
        return range(first, first + int(rows["num_features"][row]))

    def size_of(self, cut: range) -> tuple[int, int]:
        return len(cut), len(cut)

    def read(self, work: Work, row: int, span: range, meter: Meter) -> Array:
        if not span:
            return self.raw_empty
        frames = self.cut(work, row)[span.start : span.stop]
        file, started = work.rows(self.catalog).files[row], time.perf_counter()
        with file_over(work.files.source(file)) as opened:
            try:
                values = read_feature_frames(opened, file.path, frames.start, frames.stop)
            except ValueError:  # Fewer frames than were indexed.
                raise changed(file.path) from None
        meter.read_seconds += time.perf_counter() - started
        return values

    def labels_needed(self, rows: Numbers) -> Ints:
        return rows["num_features"]

    def label_places(self, work: Work, row: int) -> tuple[Ints, NDArray[np.float64]]:
        rows = work.rows(self.catalog)
        period = rows["feature_period"][row] or 1.0
        first = round_half_up(np.nan_to_num(rows["clip_offset"][row]) / period)
        frames = first + np.arange(rows["num_features"][row])
        return frames, (frames + 0.5) * period
