"""`sampletables index`: scan a corpus once, so that loading it later costs nothing."""

import errno
import os
from typing import Any

import click

from sampletables.cli.cluster import open_jobs
from sampletables.cli.cluster_options import cluster_options
from sampletables.cli.corpus_input import joined, require_items, root_option, scanning_pool, separate_scans
from sampletables.cli.output import echo
from sampletables.errors import MediaError
from sampletables.pipeline import Corpus
from sampletables.pipeline.corpus.index import is_index
from sampletables.stores.locations import is_url, require_local


@click.command()
@click.argument("sources", metavar="DIR|GLOB|SHARD|MANIFEST|FILE...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="The index to write.")
@root_option
@click.option("--force", is_flag=True, help="Replace a file that is not an index of this corpus.")
@cluster_options
def command(sources: tuple[str, ...], output: str, root: str | None, force: bool, **cluster: Any) -> None:
    """Index media or feature files into one Arrow file.

    If the output is already an index of this corpus it is brought up to date, and only new or changed files
    are read. A bad file is set aside with its reason.
    """
    require_local(output)
    os.stat(os.path.dirname(output) or ".")  # Fail before hours of work, not after.
    previous = _readable_index(output)
    exists = FileExistsError(errno.EEXIST, "File exists", output)
    if os.path.lexists(output) and previous is None and not force:
        raise exists
    with open_jobs("Indexing", scanning_pool, **cluster) as jobs:
        results = [jobs.index(source, root=root, previous=previous) for source in separate_scans(sources)]
        if len(corpora := [result for result in results if result is not None]) < len(results):
            return
        corpus = require_items(joined(corpora), sources)
    if previous is not None and not force and not _is_update(previous, corpus):
        raise exists
    # Two ranks that finish together both merge, and write the same index.
    corpus.save(output, overwrite=force or previous is not None or cluster["rank"] is not None)
    hours = sum(part["duration"].sum() for part in corpus._catalog.columns.slices()) / 3600
    echo(f"{output}: {len(corpus):,} items, {hours:,.2f} hours; {len(corpus.rejected):,} set aside")


def _readable_index(path: str) -> Corpus | None:
    try:
        return Corpus.load(path) if is_index(path) else None
    except MediaError:
        return None


def _is_update(previous: Corpus, corpus: Corpus) -> bool:
    """Whether replacing `previous` loses nothing that a scan cannot make again, such as a split or a join."""
    same_place = os.path.realpath(previous.root) == os.path.realpath(corpus.root)
    is_gone = not is_url(previous.root) and not os.path.exists(previous.root)
    moved_away = is_gone and previous.fingerprint == corpus.fingerprint
    keeps_columns = set(previous.table.column_names) <= set(corpus.table.column_names)
    return (same_place or moved_away) and keeps_columns and not previous._catalog.is_split
