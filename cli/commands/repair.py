"""`sampletables repair`: mend a file's tables from its own content."""

import click

import sampletables as st
from sampletables.cli.output import echo
from sampletables.cli.parameters import force_option, input_argument, output_option
from sampletables.cli.saving import refuse_existing, save
from sampletables.formats import format_of


@click.command()
@input_argument
@output_option
@force_option
def command(source: str, output: str, force: bool) -> None:
    """Mend keyframe flags, picture order, truncation, header durations, and WAV sizes and fact."""
    refuse_existing(output, force)
    media = st.open_damaged(source)
    repair = format_of(media).require("repair", media.name)
    media = repair(media)
    save(media, output, force)
    for problem in media.problems:
        echo(f"could not mend {problem}")
    if not media.notes and not media.problems:
        echo("found nothing to mend; the output is a plain rewrite")
