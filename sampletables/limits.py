"""Bounds on what a file may make us allocate."""

from dataclasses import dataclass

from sampletables.errors import LimitError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what a file may make us allocate. Passing one raises `LimitError`, before the allocation.

    To raise a bound, give `limits=Limits(...)` to `open`, a decoder, `Corpus.scan` or a `Loader`.

    Attributes:
        nesting: The depth of boxes inside boxes.
        tracks: The tracks in a file.
        moov_bytes: The size of `moov`, and of each `moof`.
        table_rows: The rows of a file's tables. A run of PCM is one row.
        side_pixels: A picture's width, and its height.
        decoded_bytes: The size of what one call or one batch returns.
    """

    nesting: int = 32
    tracks: int = 1024
    moov_bytes: int = 512 << 20
    table_rows: int = 50_000_000
    side_pixels: int = 16_384
    decoded_bytes: int = 8 << 30

    def check(self, limit: str, found: int, place: str) -> None:
        """Raise `LimitError` if `found` passes the field named `limit`."""
        allowed = getattr(self, limit)
        if found > allowed:
            raise LimitError(
                f"{place}: {found:,} passes the {limit} limit of {allowed:,}; "
                f"if that is intended, raise it with limits=Limits({limit}=...)"
            )


DEFAULT_LIMITS = Limits()
