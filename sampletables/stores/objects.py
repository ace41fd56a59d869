"""Requests to object stores and web servers, through obstore, with errors that show no credential."""

import base64
import errno
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from sampletables.errors import StoreError, UnsupportedError
from sampletables.stores.locations import Access, access_of, is_web

_Result = TypeVar("_Result")

_STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore", "http": "HTTPStore", "https": "HTTPStore"}
_SETTING_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_", "SAMPLETABLES_")
_CREDENTIALS = {
    "s3": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket",
    "gs": "set GOOGLE_APPLICATION_CREDENTIALS, or GOOGLE_SKIP_SIGNATURE=true for a public bucket",
    "az": "set AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY",
}
_SIGN_AGAIN = "an index keeps no URL's query or password, so give or scan the signed URL again"
_STATUS = re.compile(r"status code: (([0-9]{3})[A-Za-z ]*)")
_ERROR_CODE = re.compile(r"<Code>([A-Za-z]{1,60})</Code>")
# By a word of obstore's own account, which we cannot quote: it holds the URL and the server's reply.
_CAUSES = {
    "RangeNotSupported": "the server ignores range requests; use one that honours them, or copy the file",
    "NotPartial": "the server ignores range requests; use one that honours them, or copy the file",
    "UnexpectedRange": "the server sent other bytes than those asked for",
    "BareRedirect": "the bucket is in another region; set AWS_REGION",
    "kind: Timeout": "the request timed out; SAMPLETABLES_TIMEOUT sets the seconds allowed",
    "InvalidCertificate": "the server's certificate is not trusted; SSL_CERT_FILE can name its authority",
    "kind: Connect": "the server cannot be reached; check the address and the network",
    "kind: Interrupted": "the connection was dropped, also on each retry",
    "kind: Request": "the connection was dropped, also on each retry",
    "ContentLength": "the server does not state the file's size",
    "path segment": "its path has a part that a store does not allow, such as .. or an empty one",
    "MissingAccount": "no storage account is named; set AZURE_STORAGE_ACCOUNT_NAME",
}

_first_process: int | None = None


class Status(NamedTuple):
    """`version` is a hash of the size and the ETag, or the time where the server gives no ETag."""

    size: int
    version: int


class _PastTheEndError(StoreError):
    """The range starts after the object's last byte."""


def get_range(url: str, start: int, stop: int) -> tuple[bytes, Status]:
    """The bytes that the server sent, which may be fewer than asked for, and the object they came from."""

    def get(store: Any, key: str) -> tuple[bytes, Status]:
        result = store.get(key, options={"range": (start, stop)})
        status = _status(result.meta)
        return bytes(result.bytes()), status

    try:
        return _request(url, get)
    except _PastTheEndError:
        return b"", get_status(url)


def get_status(url: str) -> Status:
    # A URL that is signed for GET refuses HEAD.
    if access_of(url).query:
        try:
            return _request(url, lambda store, key: _status(store.get(key, options={"range": (0, 1)}).meta))
        except _PastTheEndError:
            return Status(0, 0)
    return _request(url, lambda store, key: _status(store.head(key)))


def list_objects(url: str) -> Iterator[str]:
    """The URL of every object under a prefix."""
    if is_web(url):
        raise UnsupportedError(
            f"{url}: a web server's folders cannot be listed; give a manifest, or a range such as "
            "shard-{000..099}.tar"
        )
    origin = "/".join(url.split("/")[:3])
    chunks = _request(url, lambda store, key: store.list(key.rstrip("/") or None, chunk_size=1000))
    while chunk := _request(url, lambda store, key: next(chunks, None)):
        yield from (f"{origin}/{entry['path']}" for entry in chunk)


def _status(meta: Any) -> Status:
    tag = (meta["e_tag"] or meta["last_modified"].isoformat()).removeprefix("W/").strip('"')
    version = hashlib.blake2b(f"{meta['size']} {tag}".encode(), digest_size=7).digest()
    return Status(meta["size"], int.from_bytes(version))


def _request(url: str, send: Callable[[Any, str], _Result]) -> _Result:
    global _first_process
    scheme, _, rest = url.partition("://")
    scheme, (host, _, key) = scheme.lower(), rest.partition("/")
    if scheme not in _STORES or not host:
        raise UnsupportedError(f"{url}: is not a URL that can be read; use s3://, gs://, az:// or http(s)://")
    try:
        from obstore.exceptions import BaseError
    except ImportError:
        raise StoreError(
            f'{url}: reading a URL needs obstore; in the checkout, run: pip install ".[remote]"'
        ) from None
    _first_process = _first_process or os.getpid()
    if _first_process != os.getpid():
        raise StoreError(
            f"{url}: obstore would hang in a process that was forked after a request; start processes with "
            '"spawn", as in DataLoader(..., multiprocessing_context="spawn")'
        )
    base, access = f"{scheme}://{host}", access_of(url)
    if is_web(url):
        # A signature covers the path's exact spelling, which a store would decode and encode again.
        exact = access.query or "%2f" in key.lower() or "//" in key
        base, key = (f"{base}/{key.replace('#', '%23')}", "") if exact else (base, unquote(key))
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_SETTING_PREFIXES))
    try:
        return send(_store(scheme, base, access, settings), key)
    except StoreError:
        raise
    except (BaseError, OSError, ValueError) as error:
        failure = _explain(url, scheme, error)
    raise failure  # Outside the handler, so that no traceback reaches obstore's own message.


@lru_cache(maxsize=64)
def _store(scheme: str, base: str, access: Access, settings: tuple[tuple[str, str], ...]) -> Any:
    """`settings` is part of the key because a store reads the environment once, when it is made."""
    import obstore.store

    # A bucket is reached over plain HTTP only if its endpoint is set to such a URL.
    client: dict[str, Any] = {"allow_http": scheme != "https"}
    if (seconds := _setting("SAMPLETABLES_TIMEOUT", float)) is not None:
        client["timeout"] = timedelta(seconds=seconds)
    if access.user_info:
        pair = unquote(access.user_info) + ":" * (":" not in access.user_info)
        client["default_headers"] = {"authorization": "Basic " + base64.b64encode(pair.encode()).decode()}
    retries = _setting("SAMPLETABLES_RETRIES", int)
    return getattr(obstore.store, _STORES[scheme]).from_url(
        f"{base}?{access.query}" if access.query else base,
        client_options=client,
        retry_config=None if retries is None else {"max_retries": retries},
    )


def _setting(name: str, kind: type[float]) -> float | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,6}" + r"(\.[0-9]+)?" * (kind is float), text):
        raise StoreError(f"the environment's {name}={text!r} is impossible; give a number, such as 5")
    return kind(text)


def _explain(url: str, scheme: str, error: Exception) -> OSError:
    text = str(error)
    status, code = _STATUS.search(text), _ERROR_CODE.search(text)
    number = int(status[2]) if status else None
    answer = f"the server answered {status[1].strip()}" + (f" ({code[1]})" if code else "") if status else ""
    credentials = _CREDENTIALS.get(scheme, _SIGN_AGAIN)
    if re.search(r"/latest/api/token|computeMetadata|/oauth2/|TokenRequest|Credential \{", text):
        return StoreError(f"{url}: no credentials were found or accepted; {credentials}")
    if number == 404 or (isinstance(error, FileNotFoundError) and not status):
        return FileNotFoundError(errno.ENOENT, f"No such object{f' ({code[1]})' if code else ''}", str(url))
    if number == 403:
        return PermissionError(errno.EACCES, f"{answer}; {credentials}", str(url))
    if number == 416:
        return _PastTheEndError(f"{url}: {answer}")
    if number:
        remedy = credentials if number in (400, 401) else "try again later, or raise SAMPLETABLES_RETRIES"
        return StoreError(f"{url}: {answer}; {remedy}")
    unknown = f"the request failed ({type(error).__name__}); check the URL and the store's settings"
    return StoreError(f"{url}: {next((cause for word, cause in _CAUSES.items() if word in text), unknown)}")
