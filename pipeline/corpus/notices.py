"""Warnings about a corpus that was read, but perhaps not as its maker meant."""

import warnings

from sampletables.errors import printable


def warn(message: str, category: type[UserWarning] = UserWarning) -> None:
    """Python prints a warning as it is, so the names and cells in it are escaped here."""
    warnings.warn(printable(message), category, stacklevel=2)
