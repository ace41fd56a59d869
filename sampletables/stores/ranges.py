"""Choosing the requests that cover some byte ranges."""

from collections.abc import Sequence

import numpy as np

#: The bytes between ranges that may be fetched to save requests, as a share of the bytes wanted.
WASTE_SHARE = 0.1
#: A longer run is fetched as several requests, which overlap and each end well within a time-out.
REQUEST_BYTES = 2 << 20


def plan_requests(ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """From (offset, size) to sorted (start, stop). The narrowest gaps are bridged while waste allows."""
    starts, lengths = np.array(ranges, np.int64).reshape(-1, 2).T
    order = np.flatnonzero(lengths)[starts[lengths > 0].argsort(kind="stable")]
    if not len(order):
        return []
    starts, stops = starts[order], np.maximum.accumulate((starts + lengths)[order])
    gaps = (starts[1:] - stops[:-1]).clip(min=0)
    narrowest = gaps.argsort(kind="stable")
    wanted = stops[-1] - starts[0] - gaps.sum()
    cuts = np.sort(narrowest[gaps[narrowest].cumsum() > WASTE_SHARE * wanted])
    runs = zip(starts[np.append(0, cuts + 1)].tolist(), stops[np.append(cuts, -1)].tolist(), strict=True)
    return [
        (at, min(at + REQUEST_BYTES, stop))
        for start, stop in runs
        for at in range(start, stop, REQUEST_BYTES)
    ]
