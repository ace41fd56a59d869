"""Files that are not plain paths: members of tar shards, and objects behind URLs."""
