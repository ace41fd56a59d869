"""Streams: what is read from each item, and how it is cut and shaped."""
