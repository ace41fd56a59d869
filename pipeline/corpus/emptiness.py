"""Saying why a scan found no items."""

from collections import Counter
from collections.abc import Sequence

from sampletables.media import Media
from sampletables.pipeline.corpus.catalog import Catalog
from sampletables.pipeline.corpus.finding import Scannable, find, is_listing_file, sources_of, suffix_of
from sampletables.pipeline.corpus.notices import warn
from sampletables.stores.locations import as_location

_SUFFIXES_SHOWN = 8


def warn_if_empty(catalog: Catalog, source: Scannable) -> None:
    if len(catalog):
        return
    names = [each.name if isinstance(each, Media) else as_location(each) for each in sources_of(source)]
    facts = ["the scan found no items"]
    if not any(map(is_listing_file, names)) and (held := _files_by_suffix(source)):
        shown = [f"{count:,} {suffix or 'with no suffix'}" for suffix, count in held.most_common()]
        more = ", and others" if len(shown) > _SUFFIXES_SHOWN else ""
        facts.append(f"the files there are {', '.join(shown[:_SUFFIXES_SHOWN])}{more}")
    elif not catalog.rejected:
        facts.append("it has no files, or only hidden ones")
    if catalog.rejected:
        path, reason = catalog.rejected[0]
        facts.append(f"it set {len(catalog.rejected):,} aside, such as {path}: {reason}")
    warn(f"{', '.join(names[:3]) or 'the list'}: {'; '.join(facts)}")


def _files_by_suffix(source: Scannable) -> Counter[str]:
    """Lists the folders again, so that a scan that finds items need count nothing."""
    held: Counter[str] = Counter()

    def count(files: Sequence[str], set_aside: list[tuple[str, str]]) -> list[str]:
        held.update(map(suffix_of, files))
        return []

    find(source, None, count)
    return held
