"""The obstore client that serves a URL, set up from the environment."""

import base64
import os
import re
import sys
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from sampletables.errors import StoreError, UnsupportedError
from sampletables.stores.locations import Access, access_of, is_web

_STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore", "http": "HTTPStore", "https": "HTTPStore"}
_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_SETTING_PREFIXES = (*_PREFIXES.values(), "SAMPLETABLES_")
# obstore reads these from the environment, as in AWS_PROXY_URL, but forgets them when given any option.
_CLIENT_OPTIONS = (
    *("allow_http", "allow_invalid_certificates", "disable_system_certificates", "user_agent"),
    *("timeout", "connect_timeout", "read_timeout", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes", "randomize_addresses", "http1_only"),
    *("http2_only", "http2_max_frame_size"),
    *("http2_keep_alive_interval", "http2_keep_alive_timeout", "http2_keep_alive_while_idle"),
)
# The punctuation that a web store leaves as it is when it encodes a key.
_UNESCAPED = "/!$&'()*+,:;=@[]^|"
_THREAD_CHECK_SECONDS = 10.0

_first_process: int | None = None


def client_for(url: str, retries: int = 0) -> tuple[Any, str]:
    """The store, and the URL's key in it. The store itself sends a failed request again `retries` times."""
    scheme, _, rest = url.partition("://")
    scheme, (host, _, key) = scheme.lower(), rest.partition("/")
    if scheme not in _STORES or not host:
        raise UnsupportedError(f"{url}: is not a URL that can be read; use s3://, gs://, az:// or http(s)://")
    _require_working_obstore(url)
    base, access = f"{scheme}://{host}", access_of(url)
    if is_web(url):
        base, key = _web_address(base, key, access)
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_SETTING_PREFIXES))
    return _store(scheme, base, access, retries, settings), key


def number_setting(name: str, kind: type[float]) -> float | None:
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,6}" + r"(\.[0-9]+)?" * (kind is float), text):
        raise StoreError(f"the environment's {name}={text!r} is impossible; give a number, such as 5")
    return kind(text)


def _web_address(origin: str, path: str, access: Access) -> tuple[str, str]:
    """The store's URL and the key, such that the server sees the path as it was spelled.

    The files of a site share one store, and so its connections. But a store encodes a key in its own way,
    and takes neither a query nor every path. Any other URL gets a store of its own, with an empty key.
    """
    spelled = quote(re.sub(r"%(?![0-9a-fA-F]{2})", "%25", path), _UNESCAPED + "%", errors="surrogateescape")
    key = unquote(spelled)
    is_ordinary = key.isprintable() and not {"", ".", ".."} & set(key.split("/"))
    if is_ordinary and not access.query and quote(key, _UNESCAPED) == spelled:
        return origin, key
    return f"{origin}/{spelled}", ""


@lru_cache(maxsize=64)
def _store(
    scheme: str, base: str, access: Access, retries: int, settings: tuple[tuple[str, str], ...]
) -> Any:
    """`settings` is part of the key because a store reads the environment once, when it is made."""
    import obstore.store

    # A bucket is reached over plain HTTP only if its endpoint is set to such a URL.
    client: dict[str, Any] = {"allow_http": scheme != "https"}
    if prefix := _PREFIXES.get(scheme):
        for option in _CLIENT_OPTIONS:
            if value := os.environ.get(prefix + option.upper()):
                client[option] = value
    if (seconds := number_setting("SAMPLETABLES_TIMEOUT", float)) is not None:
        client["timeout"] = timedelta(seconds=seconds)
    if access.user_info:
        pair = unquote(access.user_info) + ":" * (":" not in access.user_info)
        client["default_headers"] = {"authorization": "Basic " + base64.b64encode(pair.encode()).decode()}
    return getattr(obstore.store, _STORES[scheme]).from_url(
        f"{base}?{access.query}" if access.query else base,
        client_options=client,
        retry_config={"max_retries": retries},
    )


def _require_working_obstore(url: str) -> None:
    """obstore starts its threads once, and a process that is forked after that has none of them."""
    global _first_process
    # If other code has imported obstore, a parent process may have used it without our knowing.
    if _first_process is None and ("obstore" not in sys.modules or _has_its_threads()):
        _first_process = os.getpid()
    if _first_process != os.getpid():
        raise StoreError(
            f"{url}: obstore would hang in a process that was forked after a request; start processes with "
            '"spawn", as in DataLoader(..., multiprocessing_context="spawn")'
        )


def _has_its_threads() -> bool:
    """Gives them a task that needs no network."""
    import asyncio

    import obstore.store

    async def list_nothing() -> None:
        await obstore.store.MemoryStore().list_with_delimiter_async()

    try:
        asyncio.run(asyncio.wait_for(list_nothing(), _THREAD_CHECK_SECONDS))
    except TimeoutError:
        return False
    return True
