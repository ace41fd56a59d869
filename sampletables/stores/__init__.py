"""Files that are not plain paths: members of tar shards, and objects behind URLs. It knows no media format.

Start at `resolve`, which turns a location into a `Source`. `tar` finds a shard's members. `remote`
reads an object by ranges, through the requests of `objects`. `listing` walks folders and patterns, and
`locations` spells a location without its credentials.
"""
