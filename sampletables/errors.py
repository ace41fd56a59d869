"""The errors that a file's content can cause, and the problems that do not stop it opening."""

from dataclasses import dataclass


class MediaError(Exception):
    """Base of every error caused by a file's content. The message starts with the file's name."""


class MalformedError(MediaError):
    """The file breaks its format's rules."""


class UnsupportedError(MediaError):
    """The file may be valid, but uses a form or codec that this operation does not handle."""


class LimitError(MediaError):
    """The file or request passes one of the stated `Limits`."""


class DecodeError(MediaError):
    """The packets did not decode to what the tables promise."""


class StoreError(MediaError, OSError):
    """A store or server failed to deliver, after its retries. It says nothing about the file's content."""


class DeviceError(RuntimeError):
    """The device asked for cannot be used. The message gives the remedy."""


@dataclass(frozen=True)
class Problem:
    """Something wrong with a file. `code` is stable; `place` is a track, box or chunk."""

    code: str
    place: str
    message: str
    repairable: bool = False

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


def printable(text: object) -> str:
    """Escape control characters, so that a file's name or text cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
