"""Corpora: finding files, indexing them, and deriving one corpus from another."""
