"""`sampletables index`: scan a corpus once, so that loading it later costs nothing."""

import errno
import os

import click

from sampletables.cli.corpus_input import require_items, root_option, scan
from sampletables.cli.output import echo
from sampletables.errors import MediaError
from sampletables.pipeline import Corpus
from sampletables.pipeline.corpus.index import is_index


@click.command()
@click.argument("sources", metavar="DIR|GLOB|MANIFEST|FILE...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="The index to write.")
@root_option
@click.option(
    "--workers", type=click.IntRange(1), help="Processes that read files. Default: one for each core."
)
@click.option("--force", is_flag=True, help="Replace a file that is not an index of this corpus.")
def command(
    sources: tuple[str, ...], output: str, root: str | None, workers: int | None, force: bool
) -> None:
    """Index media or feature files into one Arrow file.

    If the output is already an index of this corpus it is brought up to date, and only new or changed files
    are read. A bad file is set aside with its reason.
    """
    previous = _readable_index(output)
    exists = FileExistsError(errno.EEXIST, "File exists", output)
    if os.path.lexists(output) and previous is None and not force:
        raise exists
    corpus = require_items(scan(sources, root=root, previous=previous, workers=workers), sources)
    if previous is not None and not force and not _is_update(previous, corpus):
        raise exists
    corpus.save(output, overwrite=force or previous is not None)
    totals = corpus.summary()
    echo(
        f"{output}: {totals['items']:,} items in {totals['files']:,} files, {totals['hours']:,.2f} hours; "
        f"{totals['rejected']:,} set aside"
    )


def _readable_index(path: str) -> Corpus | None:
    try:
        return Corpus.load(path) if is_index(path) else None
    except MediaError:
        return None


def _is_update(previous: Corpus, corpus: Corpus) -> bool:
    """Whether replacing `previous` loses nothing that a scan cannot make again, such as a split or a join."""
    same_place = os.path.realpath(previous.root) == os.path.realpath(corpus.root)
    moved_away = not os.path.exists(previous.root) and previous.fingerprint == corpus.fingerprint
    keeps_columns = set(previous.table.column_names) <= set(corpus.table.column_names)
    return (same_place or moved_away) and keeps_columns and not previous._catalog.is_split
