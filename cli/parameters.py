"""Arguments and options that several commands share."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

import click

_TIME = re.compile(r"([+-]?)(?:(?:(\d+):)?(\d+):)?(\d+[.,]?\d*(?:e[+-]?\d{1,2})?|[.,]\d+) ?s?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_Command = TypeVar("_Command", bound=Callable[..., Any])


def parse_time(text: str) -> Fraction:
    """Seconds, `MM:SS` or `HH:MM:SS.mmm`, with a decimal point or comma."""
    text = text.strip()
    found = _TIME.fullmatch(text)
    if found is None:
        raise ValueError(f"{text!r} is not a time; write seconds (83.5) or HH:MM:SS.mmm (00:01:23.500)")
    if _THOUSANDS.fullmatch(text):
        raise ValueError(
            f"{text!r} could be {text.replace(',', '.')} or {text.replace(',', '')}; write one of those"
        )
    sign, hours, minutes, rest = found.groups()
    seconds = Fraction(rest.replace(",", "."))
    if (minutes and seconds >= 60) or (hours and int(minutes) >= 60):
        raise ValueError(f"{text!r} has more than 59 minutes or seconds")
    total = 3600 * int(hours or 0) + 60 * int(minutes or 0) + seconds
    return -total if sign == "-" else total


class _Time(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Fraction:
        try:
            return parse_time(str(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


TIME = _Time()


def refuse_dash(ctx: click.Context, param: click.Parameter, output: str) -> str:
    """Elsewhere "-" means standard output, so nobody who types it wants a file of that name."""
    if output == "-":
        raise click.BadParameter(
            "the output cannot go to standard output; name a file (./- for one called -)"
        )
    return output


input_argument = click.argument("source", metavar="IN")
output_option = click.option(
    "-o", "--output", required=True, metavar="OUT", callback=refuse_dash, help="The file to write."
)
force_option = click.option("--force", is_flag=True, help="Replace OUT if it exists.")
track_option = click.option("--track", type=int, metavar="ID", help="The track, by the id that info shows.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _parse_rank(context: click.Context, option: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text.lower() == "auto":
        return text and "auto"
    if not text.isdecimal():
        raise click.BadParameter(f"{text!r} is neither a number from 0 on nor auto")
    return int(text)


_CLUSTER_OPTIONS = (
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
    """Adds the options that spread a command's work over processes, a Dask cluster or ranks."""
    for option in reversed(_CLUSTER_OPTIONS):
        command = option(command)
    return command
