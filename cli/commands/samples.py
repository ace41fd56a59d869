"""`sampletables samples`: the sample table, row by row."""

import click
import numpy as np

import sampletables as st
from sampletables.cli.parameters import track_option
from sampletables.rows import Ints, starts_of

_COLUMNS = ("track", "sample", "offset", "size", "dts", "pts", "duration", "sync", "description")
_ROWS_PER_WRITE = 16_384


@click.command()
@click.argument("path", metavar="FILE")
@track_option
@click.option("--csv", "as_csv", is_flag=True, help="Print comma-separated values.")
def command(path: str, track: int | None, as_csv: bool) -> None:
    """Print every stored sample, in decode order. Times are in track ticks, before the edit list."""
    media = st.open(path)
    tracks = media.tracks if track is None else [media.track(track)]
    line = (
        ",".join(["{}"] * len(_COLUMNS))
        if as_csv
        else "{:>5} {:>9} {:>12} {:>9} {:>12} {:>12} {:>9} {:>4} {:>11}"
    )
    click.echo(line.format(*_COLUMNS))
    for each in tracks:
        for start in range(0, len(each.table), _ROWS_PER_WRITE):
            rows = _rows(each, start, min(start + _ROWS_PER_WRITE, len(each.table)))
            click.echo("\n".join(line.format(*row) for row in rows.tolist()))


def _rows(track: st.Track, start: int, stop: int) -> Ints:
    rows = track.table.cut_rows(start, stop).expanded()
    dts = starts_of(rows.durations, track.table.dts_of(start))[:-1]
    numbers = (np.full(stop - start, track.id), np.arange(start, stop))
    times = (dts, dts + rows.composition_offsets, rows.durations)
    return np.column_stack((*numbers, rows.offsets, rows.sizes, *times, rows.sync, rows.descriptions))
