"""`sampletables mux`: put the tracks of several files together."""

import click

import sampletables as st
from sampletables.cli.parameters import force_option, output_option
from sampletables.cli.saving import refuse_existing, save
from sampletables.segments import open_parts


@click.command()
@click.argument("sources", metavar="IN...", nargs=-1, required=True)
@click.option("--replace", is_flag=True, help="Let a later file's sound or video replace an earlier one's.")
@output_option
@force_option
def command(sources: tuple[str, ...], replace: bool, output: str, force: bool) -> None:
    """Put the tracks of several files into one MP4, to play at the same time, with no re-encoding.

    An initialisation segment of DASH or HLS, with its media segments after it, counts as one file.
    """
    refuse_existing(output, force)
    save(st.mp4.mux(open_parts(sources), replace=replace), output, force)
