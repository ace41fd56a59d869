"""Giving each clip of a split only the segments of its item's alignment that it overlaps."""

import numpy as np
import pyarrow as pa

from sampletables.pipeline.corpus.columns import Slice
from sampletables.pipeline.hashing import Ints
from sampletables.rows import starts_of

# A clip's last centred window lies a little past its end.
_MARGIN_SECONDS = 0.05


def clip_alignments(alignments: pa.ChunkedArray, parents: Ints, clips: pa.Table) -> pa.Array:
    """A copy of the whole for every clip would grow with the square of a recording's length.

    Times stay those of the labelled item, from whose start a clip's `clip_offset` counts too.
    """
    whole, rows = alignments.combine_chunks(), Slice(clips)
    counts = whole.value_lengths().fill_null(0).to_numpy()
    segments, edges = whole.flatten(), starts_of(counts)
    # Complex numbers sort by their real part first: by item, then by time.
    ends = np.repeat(np.arange(len(whole)), counts) + 1j * segments.field("end").to_numpy()
    start, end = rows["clip_offset"], rows["clip_offset"] + rows["duration"]
    stop = np.minimum(ends.searchsorted(parents + 1j * (end + _MARGIN_SECONDS)) + 1, edges[parents + 1])
    first = np.minimum(ends.searchsorted(parents + 1j * (start - _MARGIN_SECONDS)), stop - 1)
    first = np.maximum(first, edges[parents])
    offsets = starts_of(stop - first)
    chosen = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], stop - first)
    missing = whole.is_null().take(parents)
    return pa.ListArray.from_arrays(offsets.astype(np.int32), segments.take(chosen), whole.type, mask=missing)
