"""`sampletables repair`: mend the tables of a file, or of each of many, or rebuild them."""

from typing import Any

import click

import sampletables as st
from sampletables.cli.corpus_summary import is_corpus
from sampletables.cli.output import echo, progress_bar
from sampletables.cli.parameters import cluster_options, force_option, input_argument, output_option
from sampletables.cli.saving import refuse_cluster, refuse_existing, refuse_input, save, write_all
from sampletables.repairing import mended


@click.command()
@input_argument
@click.option("--like", metavar="GOOD", help="A healthy file of the same device, for one that has no moov.")
@output_option
@force_option
@cluster_options
def command(source: str, like: str | None, output: str, force: bool, **cluster: Any) -> None:
    """Mend keyframe flags, picture order, truncation, header durations, and WAV sizes and fact.

    With --like, rebuild the tables of an MP4 or MOV recording that was never finished.

    IN may also be a folder or a pattern. OUT is then a folder, which gets each MP4 and WAV file at its own
    path. An output that is there already is kept, unless you pass --force.
    """
    if is_corpus(source):
        return write_all(
            "Repairing", output, cluster, lambda jobs: jobs.repair(source, output, like=like, overwrite=force)
        )
    refuse_cluster(source, cluster)
    if like is not None:
        refuse_input(output, source, like)
    refuse_existing(output, force)
    with progress_bar("Reading the recording") as progress:
        media = mended(source, None if like is None else st.open(like), progress=progress)
    save(media, output, force)
    for problem in media.problems:
        echo(f"could not mend {problem}")
    if not media.notes and not media.problems:
        echo("found nothing to mend; the output is a plain rewrite")
