"""`sampletables concat`: join files end to end."""

import click

import sampletables as st
from sampletables.cli.cuts import join, portable_option
from sampletables.cli.parameters import force_option, output_option
from sampletables.cli.saving import format_for, refuse_existing, save
from sampletables.segments import open_parts


@click.command()
@click.argument("sources", metavar="IN...", nargs=-1, required=True)
@portable_option
@output_option
@force_option
def command(sources: tuple[str, ...], portable: bool, output: str, force: bool) -> None:
    """Join files without gaps, drift or re-encoding.

    An initialisation segment of DASH or HLS, with its media segments after it, counts as one file. WAV
    stays WAV. Any other files become MP4, or WAV if their sound is lossless and OUT is named so.
    """
    refuse_existing(output, force)
    parts = open_parts(sources)
    formats = [format_for(part, output) for part in parts]
    for part, format in zip(parts, formats, strict=True):
        if format.join is not formats[0].join or {part.format, parts[0].format} == {"mp4", "wav"}:
            raise st.UnsupportedError(
                f"{part.name} cannot be joined to {parts[0].name}: it is {part.format.upper()}, "
                f"not {parts[0].format.upper()}"
            )
    save(join(formats[0], parts, portable=portable), output, force)
