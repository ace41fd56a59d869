"""The errors that a file's content can cause, and the problems that do not stop it opening."""

import errno
from dataclasses import dataclass

# The machine has run out of something, or has lost its network. EIO is absent: a bad sector is the file's.
_MACHINE_ERRNOS = {
    *(errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN, errno.ENOSPC, errno.EDQUOT),
    *(errno.ESTALE, errno.ENOTCONN, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH),
}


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
    """Something wrong with a file.

    Attributes:
        code: The kind of problem, such as "truncated". Later releases keep these codes.
        place: The track, box or chunk.
        message: What was found, in words.
        repairable: Whether `repair` mends it.
    """

    code: str
    place: str
    message: str
    repairable: bool = False

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


def raise_if_outage(error: BaseException) -> None:
    """Raise again an error that is the store's or this machine's fault, and says nothing about a file.

    Call it before setting a file aside, which would otherwise change a corpus or a batch by chance.
    """
    if (
        isinstance(error, StoreError | ConnectionError | TimeoutError)
        or (isinstance(error, OSError) and error.errno in _MACHINE_ERRNOS)
        or isinstance(error.__cause__, MemoryError)
    ):
        raise error


def printable(text: object) -> str:
    """Escape control characters, so that a file's name or text cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
