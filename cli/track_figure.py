"""The figure that `sampletables plot` saves."""

import os

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sampletables.errors import printable
from sampletables.track import Track

_SHOWN, _KEY, _HIDDEN = "#3b78b5", "#d1495b", "#d9d9d9"
# More marks than pixels only slow the drawing down.
_MAX_MARKS = 4000


def draw_track(track: Track) -> Figure:
    """Three panels over the track's own time: sizes, durations, and where the edits put each stretch."""
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    sizes, durations, edits = figure.subplots(3, sharex=True, height_ratios=(2, 1, 1))
    rows = track.table.rows
    shifts = rows.composition_offsets if track.kind == "video" else 0
    order = (track.table.row_dts[:-1] + shifts).argsort(kind="stable")
    seconds = (track.table.row_dts[:-1] + shifts)[order] / track.timescale
    end = max(track.table.end_dts / track.timescale, seconds.max(initial=0))
    if track.kind == "video" and len(order):
        end = track.frames.end_ticks / track.timescale
    _draw_sizes(sizes, seconds, rows.sizes[order], rows.sync[order] & (track.kind == "video"))
    lengths = np.diff(seconds, append=end) / rows.sample_counts()[order]
    durations.step(
        np.append(seconds, end)[: 2 * len(seconds)],
        1000 * np.append(lengths, lengths[-1:]),
        where="post",
        color=_SHOWN,
    )
    durations.set(ylabel="duration (ms)", ylim=(0, 1150 * lengths.max(initial=1e-9)))
    _draw_edits(edits, track)
    _shade_hidden((sizes, durations, edits), track, seconds.min(initial=end), end)
    count = {"video": "{0.num_frames} frames", "audio": "{0.num_samples} audio samples"}.get(
        track.kind, "all"
    ).format(track)
    name = f"{os.path.basename(track.source.name)}, track {track.id} ({track.codec})"
    title = f"{name}: {len(track.table)} stored, {count} presented"
    figure.suptitle(printable(title), parse_math=False)
    if sizes.get_legend_handles_labels()[0]:
        sizes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
    return figure


def _draw_sizes(
    axes: Axes, seconds: NDArray[np.float64], sizes: NDArray[np.int64], is_key: NDArray[np.bool_]
) -> None:
    for chosen, color, label in ((~is_key, _SHOWN, "sample"), (is_key, _KEY, "keyframe")):
        if chosen.any():
            starts = np.arange(0, chosen.sum(), chosen.sum() // _MAX_MARKS + 1)
            peaks = np.maximum.reduceat(sizes[chosen], starts)
            axes.vlines(seconds[chosen][starts], 0, peaks, color=color, label=label, linewidth=1.5)
    axes.set(ylabel="size (bytes)", ylim=(0, None))


def _draw_edits(axes: Axes, track: Track) -> None:
    for at, start_ticks, duration in track.segments:
        start = start_ticks / track.timescale
        axes.plot(
            (start, start + float(duration)), (float(at), float(at + duration)), color=_SHOWN, marker="."
        )
    axes.set(xlabel="time in the track (s)", ylabel="shown at (s)")


def _shade_hidden(panels: tuple[Axes, ...], track: Track, start: float, end: float) -> None:
    shown = sorted((s.start_ticks / track.timescale, float(s.duration)) for s in track.segments)
    label = "hidden by the edit list"
    for begin, duration in [*shown, (end, 0.0)]:
        if begin > start + 1e-9:
            for axes in panels:
                axes.axvspan(start, begin, color=_HIDDEN, zorder=0, label=label)
            label = ""
        start = max(start, begin + duration)
