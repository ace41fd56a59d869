"""Corpora: the table of items that every later stage works from.

Start at `corpus.py`, whose `Corpus` hands each method to a module here.

- A scan is `scan.py`. It has `sources.py` list the files, and `probe.py` or `shards.py` make a row of each.
- The result is a `Catalog` (`catalog.py`), which has the columns of `schema.py`, read by `columns.py`.
  `index.py` stores it, and `stamp.py` tells later whether a file is still the one that was scanned.
- `subsets.py`, `clips.py` and `join.py` make one corpus of another.
- `manifest.py`, `htk_lists.py` and `feature_files.py` read the files that other tools write.
"""
