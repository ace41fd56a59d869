"""`sampletables concat`: join files end to end."""

import click

import sampletables as st
from sampletables.cli.parameters import force_option, output_option
from sampletables.cli.saving import refuse_existing, save
from sampletables.formats import format_of


@click.command()
@click.argument("sources", metavar="IN...", nargs=-1, required=True)
@output_option
@force_option
def command(sources: tuple[str, ...], output: str, force: bool) -> None:
    """Join files without gaps, drift or re-encoding."""
    refuse_existing(output, force)
    parts = [st.open(source) for source in sources]
    for part in parts:
        if part.format != parts[0].format:
            raise st.UnsupportedError(
                f"{part.name} cannot be joined to {parts[0].name}: it is {part.format.upper()}, "
                f"not {parts[0].format.upper()}"
            )
    join = format_of(parts[0]).require("join", parts[0].name)
    save(join(parts), output, force)
