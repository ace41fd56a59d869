"""The spelling of a location: a path or URL, which may go on inside a tar shard. Nothing here does I/O."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from sampletables.errors import UnsupportedError

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")
# A password may hold any character, so everything up to the last @ is one, unless a port or path came first.
_WEB_URL = re.compile(
    r"(https?://)(?:([^/?]*|[^/?:\[]*:(?![0-9]*(?:[/?]|$)).*?)@(?=[^/?@]*(?:[/?]|$)))?([^?]*)(?:\?(.*))?",
    re.IGNORECASE | re.DOTALL,
)
_STORE_URL_WITH_KEY = re.compile(
    r"([a-z][a-z0-9+.-]*://)(?:[^/:]*:[^@]*@([^?]*)|([^?]*)\?(?:.*[&-])?(?:sig|signature|token)=).*",
    re.IGNORECASE | re.DOTALL,
)
_TAR_SUFFIX = r"\.(?:tar(?:\.(?:gz|bz2|xz|zst|zstd|lz4))?|tgz|tbz2|txz)"
_SHARD = re.compile(_TAR_SUFFIX + "$", re.IGNORECASE)
_INSIDE_SHARD = re.compile(_TAR_SUFFIX + "(?=/.)", re.IGNORECASE)


class Access(NamedTuple):
    """The parts of a web URL that may be credentials."""

    user_info: str = ""
    query: str = ""

    def __repr__(self) -> str:
        return "Access(...)"


class Signed(str):
    """A web URL that reads without its credentials, so that printing or storing it gives none away."""

    access: Access


def is_url(location: str) -> bool:
    return "://" in location and _URL.match(location) is not None


def is_plain(location: str) -> bool:
    """A quick test that passes most ordinary paths, and no URL or member of a shard."""
    return "://" not in location and ".t" not in location.lower()


def is_web(location: str) -> bool:
    return location[:8].lower().startswith(("http://", "https://"))


def require_local(output: str | os.PathLike[str]) -> None:
    if is_url(location := as_location(output)):
        raise UnsupportedError(f"{location}: output goes only to local files; write it there, then upload it")


def as_location(path: str | os.PathLike[str]) -> str:
    """What a user gave, as text that is safe to show. Every entry point passes its paths through this."""
    text = os.fspath(path)
    if not isinstance(text, str) or isinstance(text, Signed) or not is_url(text):
        return text
    if found := _WEB_URL.fullmatch(text):
        return with_access(found[1].lower() + found[3], Access(found[2] or "", found[4] or ""))
    if found := _STORE_URL_WITH_KEY.fullmatch(text):
        raise UnsupportedError(
            f"{found[1]}{found[2] or found[3] or ''}: has credentials in its URL; use the environment"
        )
    return text


def access_of(location: str) -> Access:
    return location.access if isinstance(location, Signed) else Access()


def with_access(location: str, access: Access | None) -> str:
    if access is None or not any(access):
        return location
    signed = Signed(location)
    signed.access = access
    return signed


def is_shard(location: str) -> bool:
    """Whether the name is that of a tar archive, compressed or not."""
    return _SHARD.search(location) is not None


def shard_splits(location: str) -> list[tuple[str, str]]:
    """Each way to read the location as (shard, member). Only storage can tell if a folder is named so."""
    access = access_of(location)
    return [
        (with_access(location[: found.end()], access), location[found.end() + 1 :])
        for found in _INSIDE_SHARD.finditer(location)
    ]


def web_spelling(name: str) -> str:
    """The path of a URL for a file's name. Only what a URL would misread is escaped."""
    return re.sub(r"%(?=[0-9a-fA-F]{2})", "%25", name).replace("?", "%3F")


def plain_spelling(path: str) -> str:
    """The file's name for the path of a URL, or the path itself if its escapes are not UTF-8."""
    try:
        return unquote(path, errors="strict")
    except UnicodeDecodeError:
        return path


def folder_of(location: str) -> str:
    """A password holds for a whole site, but a query may be the signature of one file."""
    return with_access(os.path.dirname(location), Access(access_of(location).user_info))
