"""`sampletables info`: exact counts and durations."""

import dataclasses
import json
from typing import Any

import click

import sampletables as st
from sampletables.cli.corpus_options import formats_option, path_option, root_option
from sampletables.cli.corpus_summary import corpus_summary, is_corpus, print_corpus_summary
from sampletables.cli.output import echo, print_table, report_error
from sampletables.cli.parameters import json_option
from sampletables.formats import format_of

_HEADER = ("track", "kind", "codec", "format", "presented", "stored", "start", "duration", "notes")


@click.command()
@click.argument("sources", metavar="FILE|DIR|INDEX...", nargs=-1, required=True)
@json_option
@click.option(
    "--by", metavar="COLUMN", help="For a folder, index or manifest: also give totals by this column."
)
@root_option
@formats_option
@path_option
def command(sources: tuple[str, ...], as_json: bool, by: str | None, **scanning: Any) -> None:
    """Show the tracks of files, or the totals of a corpus, from the tables alone.

    With --json, one argument gives an object and several give a list.
    """
    results, failed = [], False
    for source in sources:
        try:
            if as_json:
                results.append(
                    corpus_summary(source, by=by, **scanning)
                    if is_corpus(source)
                    else describe(st.open(source))
                )
            elif is_corpus(source):
                print_corpus_summary(source, as_json=False, by=by, **scanning)
            else:
                _print(describe(st.open(source)))
        except BrokenPipeError:
            raise
        except (st.MediaError, OSError) as error:
            report_error(error)
            failed = True
    if results:
        click.echo(json.dumps(results if len(sources) > 1 else results[0], indent=2))
    if failed:
        raise click.exceptions.Exit(1)


def describe(media: st.Media) -> dict[str, Any]:
    own_facts = format_of(media).facts
    return {
        "file": media.name,
        "format": media.format,
        "duration": float(media.duration),
        "tracks": [_describe_track(track) for track in media.tracks],
        "metadata": [{"id": item.id, "size": item.size} for item in media.metadata],
        "problems": [dataclasses.asdict(problem) for problem in media.problems],
        "notes": list(media.notes),
        **(own_facts(media) if own_facts else {}),
    }


def _describe_track(track: st.Track) -> dict[str, Any]:
    facts = {
        name: getattr(track, name) for name in ("id", "kind", "codec", "timescale", "enabled", "encrypted")
    }
    facts |= {"start": float(track.start), "duration": float(track.duration)}
    facts |= {"stored_samples": len(track.table), "stored_bytes": track.table.total_bytes}
    if track.kind == "audio":
        facts |= {name: getattr(track, name) for name in ("num_samples", "sample_rate", "num_channels")}
    if track.kind == "video":
        aperture = track.description.clean_aperture
        facts |= {name: getattr(track, name) for name in ("num_frames", "width", "height", "hdr_transfer")}
        facts |= {"frame_rate": float(track.frame_rate), "keyframes": int(track.table.sync.sum())}
        facts |= {"orientation": track.orientation._asdict(), "color": track.color._asdict()}
        facts |= {
            "pixel_aspect": str(track.pixel_aspect),
            "clean_aperture": aperture and list(map(float, aperture)),
        }
    return facts


def _print(facts: dict[str, Any]) -> None:
    echo(f"{facts['file']}: {facts['format'].upper()}, {facts['duration']:.3f} s")
    print_table(_HEADER, map(_row, facts["tracks"]), right=("presented", "stored", "start", "duration"))
    if facts["metadata"]:
        echo("metadata: " + ", ".join(dict.fromkeys(item["id"] for item in facts["metadata"])))
    for name in ("created", "timecode"):
        if facts.get(name):
            echo(f"{name}: {facts[name]}")
    for name, value in (facts.get("bext") or {}).items():
        if value != "":
            echo(f"bext {name.replace('_', ' ')}: {'; '.join(str(value).splitlines())}")
    for name in ("chapter", "cue"):
        for number, mark in enumerate(facts.get(f"{name}s", ()), 1):
            echo(
                f"{name} {number} at {mark['start']:.3f} s" + (f": {mark['title']}" if mark["title"] else "")
            )
    for problem in facts["problems"]:
        remedy = '; try "sampletables repair"' if problem["repairable"] else ""
        echo(f"problem: {problem['place']}: {problem['message']}{remedy}")
    for note in facts["notes"]:
        echo(f"note: {note}")


def _row(track: dict[str, Any]) -> list[object]:
    form = presented = ""
    notes = ["encrypted"] * track["encrypted"] + ["disabled"] * (not track["enabled"])
    if track["kind"] == "video":
        form = f"{track['width']}x{track['height']}, {track['frame_rate']:.5g} fps"
        presented = f"{track['num_frames']} frames"
        notes += _picture_notes(track)
    if track["kind"] == "audio":
        form, presented = (
            f"{track['sample_rate']} Hz, {track['num_channels']} ch",
            f"{track['num_samples']} samples",
        )
    times = (f"{track[name]:.3f} s" for name in ("start", "duration"))
    return [
        track["id"],
        track["kind"],
        track["codec"],
        form,
        presented,
        track["stored_samples"],
        *times,
        ", ".join(notes),
    ]


def _picture_notes(track: dict[str, Any]) -> list[str]:
    transpose, flip_x, flip_y = track["orientation"].values()
    degrees = ((0, 180), (270, 90))[transpose][flip_x if transpose else flip_y]
    notes = [f"turned {degrees} degrees clockwise"] * bool(degrees) + ["mirrored"] * (
        transpose ^ flip_x ^ flip_y
    )
    notes += [f"pixel aspect {track['pixel_aspect']}"] * (track["pixel_aspect"] != "1")
    return notes + [f"HDR ({str(track['hdr_transfer']).upper()})"] * bool(track["hdr_transfer"])
