"""The options that spread a command's work over processes, a Dask cluster or ranks."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _parse_rank(context: click.Context, option: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text.lower() == "auto":
        return text and "auto"
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a number from 0 on nor auto")
    return int(text)


_OPTIONS = (
    click.option("--workers", type=click.IntRange(1), help="Parts to run at once here. Default: one a core."),
    click.option(
        "--work-dir",
        type=click.Path(file_okay=False),
        help="Keep finished parts in this folder, and skip those that are there already.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run the parts on this Dask cluster."),
    click.option(
        "--rank",
        metavar="N|auto",
        callback=_parse_rank,
        help="Run only this rank's parts; auto asks torchrun or Slurm. The last rank to finish merges.",
    ),
    click.option("--world-size", type=click.IntRange(1), help="The number of ranks."),
)


def cluster_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
