"""What we ask of object stores and web servers: a range of bytes, an object's status, and a listing."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sampletables.errors import UnsupportedError
from sampletables.stores.failures import DeniedError, RangeError
from sampletables.stores.locations import is_web
from sampletables.stores.sending import send
from sampletables.stores.waiting import require_wanted

_Result = TypeVar("_Result")


class Status(NamedTuple):
    """`version` is a hash of the size and the ETag, or the time where the server gives no ETag."""

    size: int
    version: int


def get_range(url: str, start: int, stop: int) -> tuple[bytes, Status]:
    """The bytes that the server sent, which may be fewer than asked for, and the object they came from."""
    try:
        return _get(url, partial(_read_part, start, stop))
    except RangeError:
        if (status := get_status(url)).size > start:
            raise
        return b"", status


def get_status(url: str) -> Status:
    """Never by HEAD: a URL that is signed for GET refuses it, and its refusal has no body to say why."""
    try:
        return _get(url, partial(_read_part, 0, 1))[1]
    except RangeError:
        # An empty object has no first byte. Any other whole answer may be a login page, and not the object.
        if (status := _get(url, lambda store, key: _status(store.get(key).meta))).size:
            raise
        return status


def list_objects(url: str) -> list[str]:
    """The URL of every object under a prefix."""
    if is_web(url):
        raise UnsupportedError(
            f"{url}: a web server's folders cannot be listed; give a manifest, or a range such as "
            "shard-{000..099}.tar"
        )
    origin = "/".join(url.split("/")[:3])

    def list_all(store: Any, key: str) -> list[str]:
        found: list[str] = []
        for chunk in store.list(key.rstrip("/") or None, chunk_size=1000):
            require_wanted()
            found += (f"{origin}/{entry['path']}" for entry in chunk)
        return found

    return send(url, list_all, paged=True)


def has_objects(url: str) -> bool:
    """Whether anything lies under a prefix."""
    return send(url, lambda store, key: any(store.list(key.rstrip("/") or None, chunk_size=1)))


def _get(url: str, request: Callable[[Any, str], _Result]) -> _Result:
    """A denial counts against the object only if the same credentials may still list its name."""
    try:
        return send(url, request)
    except DeniedError as denial:
        has_objects(url)
        reason = "Access to this object is denied, though its bucket can be listed"
        raise PermissionError(denial.errno, reason, denial.filename) from None


def _read_part(start: int, stop: int, store: Any, key: str) -> tuple[bytes, Status]:
    result = store.get(key, options={"range": (start, stop)})
    status = _status(result.meta)
    return bytes(result.bytes()), status


def _status(meta: Any) -> Status:
    tag = (meta["e_tag"] or meta["last_modified"].isoformat()).removeprefix("W/").strip('"')
    version = hashlib.blake2b(f"{meta['size']} {tag}".encode(), digest_size=7).digest()
    return Status(meta["size"], int.from_bytes(version))
