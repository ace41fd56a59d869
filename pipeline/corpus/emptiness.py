"""Saying why a scan found no items."""

from collections import Counter
from collections.abc import Sequence

from sampletables.media import Media
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.finding import Scannable, find, is_listing_file, sources_of, suffix_of
from sampletables.pipeline.corpus.notices import warn
from sampletables.stores.locations import as_location

_SUFFIXES_SHOWN = 8


class EmptyScanWarning(UserWarning):
    """A command that fails for want of items says the same in its error, and so leaves this out."""


def warn_if_empty(catalog: Catalog, source: Scannable) -> None:
    if len(catalog):
        return
    facts = ["the scan found no items"]
    if held := files_held(source):
        facts.append(held)
    elif not catalog.rejected:
        facts.append("it has no files, or only hidden ones")
    if catalog.rejected:
        path, reason = catalog.rejected[0]
        facts.append(f"it set {len(catalog.rejected):,} aside, such as {path}: {reason}")
    warn(f"{', '.join(_names(source)[:3]) or 'the list'}: {'; '.join(facts)}", EmptyScanWarning)


def files_held(source: Scannable) -> str | None:
    """The files in its folders, by suffix. They are listed again, so that other scans need count nothing."""
    held: Counter[str] = Counter()

    def count(files: Sequence[str], set_aside: list[tuple[str, str]]) -> list[str]:
        held.update(map(suffix_of, files))
        return []

    if not any(map(is_listing_file, _names(source))):
        find(source, None, count)
    if not held:
        return None
    shown = [f"{n:,} {suffix or 'with no suffix'}" for suffix, n in held.most_common(_SUFFIXES_SHOWN)]
    return f"the files there are {', '.join(shown)}" + (", and others" if len(held) > len(shown) else "")


def _names(source: Scannable) -> list[str]:
    return [each.name if isinstance(each, Media) else as_location(each) for each in sources_of(source)]
