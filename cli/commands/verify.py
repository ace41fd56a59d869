"""`sampletables verify`: find what is wrong with files."""

import dataclasses
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from sampletables.cli.output import echo, progress_bar
from sampletables.cli.parameters import json_option
from sampletables.errors import UnsupportedError
from sampletables.pipeline.verify import Report, verify_file

_SUFFIXES = frozenset(
    ".mp4 .m4a .m4v .m4b .mov .3gp .3g2 .f4v .isma .ismv .wav .wave .w64 .rf64 .bwf".split()
)


@click.command()
@click.argument("sources", metavar="FILE|DIR...", nargs=-1, required=True)
@click.option(
    "--deep", is_flag=True, help="Also decode everything, and check keyframe flags and picture order."
)
@json_option
@click.option("--workers", type=click.IntRange(1), help="Files to check at once. Default: one for each core.")
def command(sources: tuple[str, ...], deep: bool, as_json: bool, workers: int | None) -> None:
    """Check files, or all media files under folders. The exit status is 1 if any has a finding."""
    paths = [path for source in sources for path in _files_in(source)]
    reports = []
    pool = ThreadPoolExecutor(workers or os.cpu_count())
    try:
        with progress_bar("Verifying") as progress:
            for report in pool.map(partial(verify_file, deep=deep), paths):
                reports.append(report)
                progress(len(reports), len(paths))
    finally:
        pool.shutdown(cancel_futures=True)
    print_reports(reports, as_json)


def _files_in(source: str) -> list[str]:
    if not os.path.isdir(source):
        return [source]
    found = (
        path for path in Path(source).rglob("[!.]*") if path.suffix.lower() in _SUFFIXES and not path.is_dir()
    )
    paths = sorted(map(str, found))
    if not paths:
        raise UnsupportedError(f"{source}: there are no MP4 or WAV files under it")
    return paths


def print_reports(reports: list[Report], as_json: bool) -> None:
    """Print the findings and a summary, and end with status 1 if there are any."""
    bad = [report for report in reports if not report.ok]
    mendable = sum(all(finding.repairable for finding in report.findings) for report in bad)
    if as_json:
        files = [dataclasses.asdict(report) | {"ok": report.ok} for report in reports]
        summary = {
            "files": len(reports),
            "ok": len(reports) - len(bad),
            "damaged": len(bad),
            "repairable": mendable,
        }
        click.echo(json.dumps({"files": files, "summary": summary}, indent=2))
    else:
        for report in reports:
            for finding in report.findings:
                remedy = "repair mends this" if finding.repairable else "repair does not mend this"
                echo(f"{report.file}: [{finding.code}] {finding} ({remedy})")
            for reason in report.skipped:
                echo(f"{report.file}: not decoded: {reason}")
        echo(
            f"{len(reports)} checked: {len(reports) - len(bad)} ok, {len(bad)} with findings, {mendable} repairable"
        )
    if bad:
        raise click.exceptions.Exit(1)
