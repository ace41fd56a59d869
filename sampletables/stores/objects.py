"""What we ask of object stores and web servers: a range of bytes, an object's status, and a listing.

A request is sent again, after growing pauses, while its fault may pass. obstore's own retries would end after
three minutes at most, reuse the first signature, and not be stoppable.
"""

import hashlib
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sampletables.errors import MediaError, StoreError, UnsupportedError
from sampletables.stores.clients import client_for, number_setting
from sampletables.stores.demand import call_aside, pause, require_wanted
from sampletables.stores.failures import BusyError, DeniedError, OutageError, RangeError, explain
from sampletables.stores.locations import is_web

_Result = TypeVar("_Result")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 30.0
# About five minutes of pauses, so that a training run outlives the restart of a server.
_RETRIES = 18
# About six seconds. An address that has never answered is more likely mistyped than down.
_FIRST_CONTACT_RETRIES = 6
_PAGE_RETRIES = 5

_answered: set[str] = set()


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

    return _send(url, list_all, paged=True)


def has_objects(url: str) -> bool:
    """Whether anything lies under a prefix."""
    return _send(url, lambda store, key: any(store.list(key.rstrip("/") or None, chunk_size=1)))


def _get(url: str, request: Callable[[Any, str], _Result]) -> _Result:
    """A denial counts against the object only if the same credentials may still list its name."""
    try:
        return _send(url, request)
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


def _send(url: str, request: Callable[[Any, str], _Result], *, paged: bool = False) -> _Result:
    """`request` takes the store and the key.

    A `paged` one is a listing. obstore retries each of its pages briefly, so that it seldom starts over.
    """
    origin = "/".join(url.split("/")[:3])
    chosen = number_setting("SAMPLETABLES_RETRIES", int)
    page_retries = _PAGE_RETRIES if chosen is None else min(int(chosen), _PAGE_RETRIES)
    retries, seconds = 0, _FIRST_PAUSE_SECONDS
    while True:
        try:
            result = call_aside(partial(_send_once, url, request, page_retries if paged else 0))
        except OutageError as error:
            if isinstance(error, BusyError):
                _answered.add(origin)
            default = _RETRIES if origin in _answered else _FIRST_CONTACT_RETRIES
            if retries >= (default if chosen is None else chosen):
                raise
        else:
            _answered.add(origin)
            return result
        # The chance keeps ranks from coming back together, and must not draw on the user's generator.
        pause(seconds * random.SystemRandom().uniform(0.75, 1.25))
        retries, seconds = retries + 1, min(2 * seconds, _LONGEST_PAUSE_SECONDS)


def _send_once(url: str, request: Callable[[Any, str], _Result], retries: int) -> _Result:
    try:
        return request(*client_for(url, retries))
    except ImportError:
        raise StoreError(
            f'{url}: reading a URL needs obstore; in the checkout, run: pip install ".[remote]"'
        ) from None
    except MediaError:
        raise
    except Exception as error:
        failure = explain(url, error)
    raise failure  # Outside the handler, so that no traceback reaches obstore's own message.
