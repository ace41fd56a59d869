"""In a fragmented file the last edit runs to the track's end, so nothing may be hidden there."""

from sampletables.errors import UnsupportedError
from sampletables.media import Media
from sampletables.mp4.edits.cutting import on_sample_grid, packets_under
from sampletables.mp4.edits.tracks import cut_table, revised, with_edit_list
from sampletables.timeline import to_units
from sampletables.track import Track


def without_hidden_tails(media: Media) -> Media:
    return revised(media, [_without_hidden_tail(track) for track in media.tracks])


def _without_hidden_tail(track: Track) -> Track:
    if not track.effective_edits or not len(track.table):
        return track
    if track.kind == "video":
        _refuse_hidden_frames(track)
        return (
            track
            if track.edits[-1].start_ticks is not None
            else with_edit_list(track, track.table, track.segments)
        )
    for last in track.segments[-1:]:
        if last.start_ticks + last.duration * track.timescale >= track.table.end_dts:
            return with_edit_list(track, track.table, track.segments)
        track = on_sample_grid(track) if track.kind == "audio" else track
    if not track.segments:
        return with_edit_list(track, cut_table(track, 0, 0), [])
    ends = [segment.start_ticks + to_units(segment.duration, track.timescale) for segment in track.segments]
    if max(ends) > ends[-1]:
        raise UnsupportedError(
            f"{track.place}: its last edit stops short of an earlier one, so it cannot be fragmented"
        )
    table = cut_table(track, 0, packets_under(track, track.segments)[1])
    rows = table.rows.split(table.row_firsts[-1:] - 1)
    durations = rows.durations.copy()
    durations[-1] -= table.end_dts - ends[-1]
    return with_edit_list(track, table.with_rows(rows._replace(durations=durations)), track.segments)


def _refuse_hidden_frames(track: Track) -> None:
    frames = track.frames
    hidden = len(frames.order) - (frames.shots[-1].rank + frames.shots[-1].count if frames.shots else 0)
    if hidden:
        raise UnsupportedError(
            f"{track.place}: its edit list hides {hidden} trailing frames, which fragments would show; "
            'leave it unfragmented, or cut it with "sampletables trim --portable" or --keyframes'
        )
