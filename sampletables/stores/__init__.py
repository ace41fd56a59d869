"""Files that are not plain paths: members of tar shards, and objects behind URLs. It knows no media format.

Start at `resolve.py`, which turns a location into a `Source`. `tar.py` finds a shard's members. `remote.py`
reads an object by ranges, through the requests of `objects.py`. `listing.py` walks folders and patterns, and
`locations.py` spells a location without its credentials.
"""
